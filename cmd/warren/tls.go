package main

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"regexp"
)

type tlsFiles struct{ certificate, key, authorities string }

// encrypted matches the marks of PKCS #8 and of OpenSSL's older format.
var encrypted = regexp.MustCompile(`BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: 4,ENCRYPTED`)

// load lets a client without a certificate go on to log in with a password.
func (f tlsFiles) load() (*tls.Config, error) {
	certificate, certificateErr := readPEM(f.certificate)
	key, keyErr := readPEM(f.key)
	if encrypted.Match(key) {
		return nil, fmt.Errorf("--tls-key: %s is protected by a passphrase; remove that with \"openssl pkey\"", f.key)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	err = cmp.Or(certificateErr, keyErr, err)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert %s with --tls-key %s: %w", f.certificate, f.key, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if f.authorities == "" {
		return config, nil
	}
	text, err := readPEM(f.authorities)
	if err != nil {
		return nil, fmt.Errorf("--tls-ca: %w", err)
	}
	config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("--tls-ca: %s has no certificate in PEM", f.authorities)
	}
	return config, nil
}

// readPEM passes over the byte order mark that some editors write.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\uFEFF")), err
}

// presented returns the server's certificate and its intermediates.
func presented(config *tls.Config) (chain []*x509.Certificate) {
	for _, raw := range config.Certificates[0].Certificate {
		if certificate, err := x509.ParseCertificate(raw); err == nil {
			chain = append(chain, certificate)
		}
	}
	return chain
}

func commonName(c *x509.Certificate) string { return c.Subject.CommonName }
