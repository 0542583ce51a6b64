package keyfile

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"

	"github.com/foggara/foggara/peerstore"
	"github.com/libp2p/go-libp2p/core/crypto"
)

// The structures are read here because crypto/x509 refuses secp256k1 and
// ML-DSA, and does not compare a file's public key with its private key.

var (
	oidEd25519   = asn1.ObjectIdentifier{1, 3, 101, 112}
	oidEC        = asn1.ObjectIdentifier{1, 2, 840, 10045, 2, 1}
	oidSecp256k1 = asn1.ObjectIdentifier{1, 3, 132, 0, 10}
	oidMLDSA65   = asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 3, 18}

	errAlgorithm = malformed("its algorithm is not Ed25519, ML-DSA-65 or the named curve secp256k1")
)

// pkcs8 is OneAsymmetricKey of RFC 5958.
type pkcs8 struct {
	Version    int
	Algorithm  pkix.AlgorithmIdentifier
	Private    []byte
	Attributes asn1.RawValue  `asn1:"optional,tag:0"`
	Public     asn1.BitString `asn1:"optional,tag:1"`
}

// sec1 is ECPrivateKey of RFC 5915.
type sec1 struct {
	Version int
	Private []byte
	Curve   asn1.RawValue  `asn1:"optional,explicit,tag:0"`
	Public  asn1.BitString `asn1:"optional,explicit,tag:1"`
}

// unmarshal reports whether der is exactly one value of v's type.
func unmarshal(der []byte, v any) bool {
	rest, err := asn1.Unmarshal(der, v)
	return err == nil && len(rest) == 0
}

// parseDER goes by structure, not by a PEM label. wrapper names what held it.
func parseDER(der []byte, wrapper string) (*contents, error) {
	var (
		private pkcs8
		ec      sec1
		public  struct {
			Algorithm pkix.AlgorithmIdentifier
			Public    asn1.BitString
		}
		encrypted struct {
			Algorithm pkix.AlgorithmIdentifier
			Data      []byte
		}
	)
	switch {
	case unmarshal(der, &private):
		found := &contents{format: wrapper + ", PKCS#8", scheme: schemeOf(private.Algorithm)}
		if found.scheme == "" {
			return nodeOnly(x509.ParsePKCS8PrivateKey(der))
		}
		return found, found.setPKCS8(private)
	case unmarshal(der, &ec):
		if !isSecp256k1(ec.Curve.Bytes) {
			return nodeOnly(x509.ParseECPrivateKey(der))
		}
		found := &contents{format: wrapper + ", SEC1", scheme: peerstore.Secp256k1}
		found.setSEC1(ec)
		return found, nil
	case unmarshal(der, &public):
		scheme := schemeOf(public.Algorithm)
		if scheme == "" {
			return nil, errAlgorithm
		}
		return &contents{format: wrapper + ", public key", scheme: scheme, publics: [][]byte{public.Public.Bytes}}, nil
	case unmarshal(der, &encrypted):
		return nil, ErrEncrypted
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return nodeOnly(key, nil)
	}
	return nil, errOtherKind
}

func schemeOf(algorithm pkix.AlgorithmIdentifier) string {
	switch oid := algorithm.Algorithm; {
	case oid.Equal(oidEd25519):
		return peerstore.Ed25519
	case oid.Equal(oidMLDSA65):
		return peerstore.MLDSA65
	case oid.Equal(oidEC) && isSecp256k1(algorithm.Parameters.FullBytes):
		return peerstore.Secp256k1
	}
	return ""
}

func isSecp256k1(parameters []byte) bool {
	var curve asn1.ObjectIdentifier
	return unmarshal(parameters, &curve) && curve.Equal(oidSecp256k1)
}

func (c *contents) setPKCS8(key pkcs8) error {
	if key.Public.BitLength > 0 {
		c.publics = append(c.publics, key.Public.Bytes)
	}
	var (
		ec   sec1
		seed asn1.RawValue
		both struct{ Seed, Expanded []byte }
	)
	// RFC 9881 gives ML-DSA three forms: the seed under tag 0, the expanded key, or both.
	mldsa := c.scheme == peerstore.MLDSA65
	switch {
	case c.scheme == peerstore.Secp256k1 && unmarshal(key.Private, &ec):
		c.setSEC1(ec)
	case c.scheme != peerstore.Secp256k1 && unmarshal(key.Private, &c.secret):
	case mldsa && unmarshal(key.Private, &both):
		expanded, err := peerstore.NewPrivateKey(c.scheme, both.Expanded)
		if err != nil {
			return malformed("%s: %w", c.format, err)
		}
		c.secret, c.publics = both.Seed, append(c.publics, expanded.Key().Bytes())
	case mldsa && unmarshal(key.Private, &seed) && seed.Class == asn1.ClassContextSpecific && seed.Tag == 0:
		c.secret = seed.Bytes
	default:
		return malformed("%s: the private key inside is damaged", c.format)
	}
	return nil
}

func (c *contents) setSEC1(key sec1) {
	// Old versions of OpenSSL drop the scalar's leading zeros.
	c.secret = append(make([]byte, max(0, secretSize-len(key.Private))), key.Private...)
	if key.Public.BitLength > 0 {
		c.publics = append(c.publics, key.Public.Bytes)
	}
}

// nodeOnly takes the result of one of crypto/x509's parsers.
func nodeOnly(key any, err error) (*contents, error) {
	var private crypto.PrivKey
	if err == nil {
		private, _, err = crypto.KeyPairFromStdKey(key)
	}
	if err != nil {
		return nil, errAlgorithm
	}
	// libp2p checks a key's strength only when it reads one.
	wire, err := crypto.MarshalPrivateKey(private)
	if err != nil {
		return nil, errAlgorithm
	}
	return parseLibp2p(wire)
}

// marshalPKCS8 returns nil for a scheme that has no PKCS#8 form.
func marshalPKCS8(key *peerstore.PrivateKey) ([]byte, error) {
	var (
		out   pkcs8
		inner any = key.Secret()
	)
	switch key.Key().Scheme() {
	case peerstore.Ed25519:
		out.Algorithm.Algorithm = oidEd25519
	case peerstore.MLDSA65:
		out.Algorithm.Algorithm = oidMLDSA65
		if len(key.Secret()) == secretSize {
			inner = asn1.RawValue{Class: asn1.ClassContextSpecific, Bytes: key.Secret()}
		}
	case peerstore.Secp256k1:
		curve, err := asn1.Marshal(oidSecp256k1)
		if err != nil {
			return nil, err
		}
		out.Algorithm = pkix.AlgorithmIdentifier{Algorithm: oidEC, Parameters: asn1.RawValue{FullBytes: curve}}
		public := key.Key().Bytes()
		inner = sec1{Version: 1, Private: key.Secret(), Public: asn1.BitString{Bytes: public, BitLength: 8 * len(public)}}
	default:
		return nil, nil
	}
	var err error
	if out.Private, err = asn1.Marshal(inner); err != nil {
		return nil, err
	}
	return asn1.Marshal(out)
}
