package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// issue makes a certificate, which signs itself if there is no issuer.
func issue(t *testing.T, name string, issuer *tls.Certificate) *tls.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Shop"}}, NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{{127, 0, 0, 1}}, IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	raw, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(raw)
	require.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{raw}, PrivateKey: private, Leaf: leaf}
}

func TestAVerifiedCertificateLogsItsUserIn(t *testing.T) {
	authority := issue(t, "authority", nil)
	own, ann := issue(t, "server", authority), issue(t, "ann", authority)
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	require.NoError(t, err)
	inPEM := func(kind string, raw []byte) string {
		return file(t, "\uFEFF"+string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: raw})))
	}
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)

	for from, user := range map[string]string{"distinguished_name": "CN=ann,O=Shop", "common_name": "ann"} {
		urls, _ := start(t, "--amqps", anyPort, "--tls-login-from", from, "--tls-key", inPEM("PRIVATE KEY", key),
			"--tls-cert", inPEM("CERTIFICATE", own.Leaf.Raw), "--tls-ca", inPEM("CERTIFICATE", authority.Leaf.Raw))
		logIn := func(url string, certificate *tls.Certificate, login ...amqp.Authentication) error {
			c, err := amqp.DialConfig(url, amqp.Config{SASL: login, TLSClientConfig: &tls.Config{
				RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
			}})
			if err == nil {
				t.Cleanup(func() { c.Close() })
			}
			return err
		}
		external, none := &amqp.ExternalAuth{}, &tls.Certificate{}
		call(t, urls[2], 201, "PUT users/"+user, `{"tags": ""}`)
		call(t, urls[2], 201, "PUT permissions/%2F/"+user, `{"configure": "", "write": "", "read": ""}`)

		assert.NoError(t, logIn(urls[1], ann, external))
		assert.JSONEq(t, `[{"user": "`+user+`", "ssl": true, "auth_mechanism": "EXTERNAL"}]`,
			call(t, urls[2], 200, "GET connections?columns=user,ssl,auth_mechanism", ""))
		assert.NoError(t, logIn(urls[1], none), "with a password")
		assert.ErrorIs(t, logIn(urls[1], none, external), amqp.ErrSASL)
		assert.ErrorIs(t, logIn(urls[0], ann, external), amqp.ErrSASL, "without TLS")
		assert.Error(t, logIn(urls[1], issue(t, "ann", issue(t, "authority", nil)), external), "from another authority")
		call(t, urls[2], 503, "GET health/checks/certificate-expiration/1/days", "")
	}
}
