package warrentest

import (
	"bufio"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"sync"
	"time"
)

// TLSConfig returns what a client needs as amqp.Config.TLSClientConfig to trust the
// server. It can then use an amqps:// URL, with any host, through [Server.Dial].
func (s *Server) TLSConfig() *tls.Config {
	s.test().Helper()
	ca, err := authority()
	s.check(err)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	return &tls.Config{RootCAs: roots}
}

// TLSURL is [Server.URL] with amqps://. Its "cacertfile" parameter names a file with
// the certificate to trust, which amqp.Dial reads, and which lasts until Close.
func (s *Server) TLSURL() string {
	s.test().Helper()
	address := s.URL()
	path, err := s.authorityFile()
	s.check(err)
	return "amqps" + address[len("amqp"):] + "?cacertfile=" + url.QueryEscape(path)
}

func (s *Server) authorityFile() (string, error) {
	ca, err := authority()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.certificateFile != "" {
		return s.certificateFile, err
	}
	f, err := os.CreateTemp("", "warrentest-*.pem")
	if err != nil {
		return "", err
	}
	s.certificateFile = f.Name()
	return f.Name(), cmp.Or(pem.Encode(f, &pem.Block{Type: "CERTIFICATE", Bytes: ca.Leaf.Raw}), f.Close())
}

// authority is made once for the process, and its key is kept nowhere else.
var authority = sync.OnceValues(func() (*tls.Certificate, error) {
	return sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "warrentest"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
})

func certificateFor(host string) (*tls.Certificate, error) {
	ca, err := authority()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	return sign(template, ca)
}

// sign makes a key and its certificate, which signs itself if there is no issuer.
func sign(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// A bubble's clock starts in 2000.
	template.NotBefore, template.NotAfter = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2999, 1, 1, 0, 0, 0, 0, time.UTC)
	issuer = cmp.Or(issuer, &tls.Certificate{Leaf: template, PrivateKey: key})
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// unwrapTLS returns the client's AMQP bytes, after a handshake if it begins one.
func (p *peer) unwrapTLS(in *bufio.Reader) (*bufio.Reader, error) {
	const handshakeRecord = 0x16
	first, err := in.Peek(1)
	if err != nil || first[0] != handshakeRecord {
		return in, err
	}
	c := tls.Server(peeked{p.peerConn, in}, &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return certificateFor(cmp.Or(hello.ServerName, p.host))
	}})
	if err := c.Handshake(); err != nil {
		p.server.log(fmt.Sprintf("a TLS handshake failed (%v): give the client s.TLSConfig(), or use s.TLSURL()", err))
		return nil, io.EOF
	}
	p.out = c
	return bufio.NewReaderSize(c, tapBuffer), nil
}

// peeked is a connection whose first bytes are in a buffer.
type peeked struct {
	net.Conn
	in io.Reader
}

func (c peeked) Read(p []byte) (int, error) { return c.in.Read(p) }
