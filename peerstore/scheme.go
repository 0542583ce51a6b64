package peerstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// The names of the built-in schemes.
const (
	Ed25519   = "ed25519"
	Secp256k1 = "secp256k1"
	BLS12381  = "bls12381"
	MLDSA65   = "mldsa65"
)

const maxSchemeName = 32

var (
	// ErrUnknownScheme is returned when a key's scheme is needed and not registered.
	ErrUnknownScheme = errors.New("unknown key scheme")
	// ErrBadSignature is returned for a signature that does not verify.
	ErrBadSignature = errors.New("signature does not verify")
)

// Scheme is a way to verify signatures: a curve, a hash and an encoding. Its
// methods are called concurrently and with bytes from strangers.
type Scheme interface {
	// Name is 1 to 32 of a-z, 0-9, '-' and '_'.
	Name() string
	// ParsePublic checks a public key and returns its one canonical encoding.
	ParsePublic(public []byte) (canonical []byte, err error)
	// Verify returns nil if sig is the signature of msg by the canonical key.
	Verify(public, msg, sig []byte) error
}

// SigningScheme is a Scheme that can also make keys and sign.
type SigningScheme interface {
	Scheme
	// Generate returns a new random secret.
	Generate() (secret []byte, err error)
	// Public checks a secret and returns its public key.
	Public(secret []byte) ([]byte, error)
	// Sign signs msg, which is the whole message and not a digest.
	Sign(secret, msg []byte) ([]byte, error)
}

var (
	schemesMu sync.RWMutex
	schemes   = map[string]Scheme{Ed25519: ed25519Scheme{}, Secp256k1: secp256k1Scheme{}, BLS12381: blsScheme{}, MLDSA65: mldsaScheme{}}
)

// RegisterScheme adds a scheme for the whole process. Call it before any key
// of that scheme is parsed, as from an init function. A name is taken once.
func RegisterScheme(s Scheme) error {
	name := s.Name()
	if err := checkSchemeName(name); err != nil {
		return err
	}
	schemesMu.Lock()
	defer schemesMu.Unlock()
	if _, ok := schemes[name]; ok {
		return fmt.Errorf("key scheme %q is already registered: choose another name", name)
	}
	schemes[name] = s
	return nil
}

// LookupScheme returns the registered scheme of that name.
func LookupScheme(name string) (Scheme, bool) {
	schemesMu.RLock()
	defer schemesMu.RUnlock()
	s, ok := schemes[name]
	return s, ok
}

// Schemes returns the names of the registered schemes, sorted.
func Schemes() []string {
	schemesMu.RLock()
	defer schemesMu.RUnlock()
	return slices.Sorted(maps.Keys(schemes))
}

func unknownScheme(name string) error {
	return fmt.Errorf("%w %.40q: the known ones are %s", ErrUnknownScheme, name, strings.Join(Schemes(), ", "))
}

func checkSchemeName(name string) error {
	if name == "" || len(name) > maxSchemeName || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
		return fmt.Errorf("scheme name %.40q must be 1 to %d of a-z, 0-9, '-' and '_'", name, maxSchemeName)
	}
	return nil
}

func randomSeed(size int) ([]byte, error) {
	seed := make([]byte, size)
	_, err := rand.Read(seed)
	return seed, err
}

// checkSize is for a key, a secret or a signature, which what names.
func checkSize(what string, b []byte, want int) error {
	if len(b) != want {
		return fmt.Errorf("%s has %d bytes, want %d", what, len(b), want)
	}
	return nil
}
