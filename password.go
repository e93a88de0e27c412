package warren

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"slices"
)

// HashAlgorithm is a way to hash a password, under RabbitMQ's name for it.
type HashAlgorithm string

// SHA256 is the default. MD5 is there for users exported from old servers.
const (
	SHA256 HashAlgorithm = "rabbit_password_hashing_sha256"
	SHA512 HashAlgorithm = "rabbit_password_hashing_sha512"
	MD5    HashAlgorithm = "rabbit_password_hashing_md5"
)

var hashers = map[HashAlgorithm]func() hash.Hash{SHA256: sha256.New, SHA512: sha512.New, MD5: md5.New}

const saltSize = 4

func (a HashAlgorithm) salted(salt [saltSize]byte, password string) []byte {
	h := hashers[a]()
	h.Write(slices.Concat(salt[:], []byte(password)))
	return h.Sum(salt[:])
}

func (a HashAlgorithm) newHash(password string) string {
	var salt [saltSize]byte
	_, _ = rand.Read(salt[:]) // documented never to fail
	return base64.StdEncoding.EncodeToString(a.salted(salt, password))
}

func (a HashAlgorithm) verify(passwordHash, password string) bool {
	stored, _ := base64.StdEncoding.DecodeString(passwordHash) // checked when it was set
	var salt [saltSize]byte
	copy(salt[:], stored)
	return subtle.ConstantTimeCompare(stored, a.salted(salt, password)) == 1
}

func (u User) checkSecret() error {
	hasher := hashers[u.HashAlgorithm]
	switch stored, err := base64.StdEncoding.DecodeString(u.PasswordHash); {
	case hasher == nil:
		return invalid("user '%s' has the unknown hashing algorithm '%s'", u.Name, u.HashAlgorithm)
	case u.PasswordHash == "":
		return nil
	case u.Password != "":
		return invalid("user '%s' has both a password and a password hash", u.Name)
	case err != nil || len(stored) != saltSize+hasher().Size():
		return invalid("the password hash of user '%s' is not a salted %s in base64", u.Name, u.HashAlgorithm)
	}
	return nil
}
