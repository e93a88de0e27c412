package amqpserver

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
)

// tlsSocket is a [*tls.Conn], or something that wraps one.
type tlsSocket interface{ ConnectionState() tls.ConnectionState }

// certificate returns the client's, if it has shown one that the listener verified.
func (c *connection) certificate() *x509.Certificate {
	socket, ok := c.socket.(tlsSocket)
	if !ok {
		return nil
	}
	if chains := socket.ConnectionState().VerifiedChains; len(chains) > 0 {
		return chains[0][0]
	}
	return nil
}

// distinguishedName writes the subject as RFC 4514 does, in the certificate's own
// order, which [pkix.Name] does not keep.
func distinguishedName(certificate *x509.Certificate) string {
	var subject pkix.RDNSequence
	if _, err := asn1.Unmarshal(certificate.RawSubject, &subject); err != nil {
		return "" // which is no user's name
	}
	return subject.String()
}
