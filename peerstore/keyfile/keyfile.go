// Package keyfile reads the key files that validators already have, and tells
// them apart by content: the key files of CometBFT and gno, a Solana keypair,
// PEM or DER (PKCS#8, SEC1, public), a libp2p protobuf key, kubo's config, the
// public key of an EIP-2335 keystore, bech32, hex, and 32 raw bytes.
//
// Where a file holds both halves of a key, they must match. No error repeats
// any part of a secret. Encrypted files are recognised and never decrypted:
// such a key signs a binding request with the tool that holds it.
package keyfile

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/foggara/foggara/internal/atomicfile"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// MaxSize is the length in bytes of the largest key file.
const MaxSize = 128 << 10

var (
	// ErrFormat is returned for a file that is damaged or of no known kind.
	ErrFormat = errors.New("not a usable key file")
	// ErrEncrypted is returned for a key that is under a passphrase.
	ErrEncrypted = errors.New("the key is encrypted, and Foggara asks for no passphrase: " +
		"sign offline with the key's own tool")
	// ErrMismatch is returned when a file's public key is not that of its private key.
	ErrMismatch = errors.New("the public and private halves do not match: restore the file from a backup")
	// ErrNeedScheme is returned for a bare secret that does not show its scheme.
	ErrNeedScheme = errors.New("a bare 32-byte secret does not show its scheme: name the scheme")
	// ErrPublicOnly is returned when a private key is needed and the file has none.
	ErrPublicOnly = errors.New("the file holds only a public key")

	// errOtherKind is how a parser says that the next one should try.
	errOtherKind = errors.New("another kind of file")
)

// File is what a key file holds.
type File struct {
	// Key is the public key.
	Key peerstore.Key
	// Private is nil if the file holds only the public key, or a secret that
	// is encrypted or of a scheme that cannot sign here.
	Private *peerstore.PrivateKey
	// Format names the kind of file, for people.
	Format string
}

// Load reads the key file at path; see Parse.
func Load(path, scheme string) (*File, error) {
	return load(path, func(data []byte) (*File, error) { return Parse(data, scheme) })
}

// Parse reads a key file. Only a bare 32-byte secret needs a scheme. For any
// other file it may be empty, and if it is given it must agree with the file.
func Parse(data []byte, scheme string) (*File, error) {
	scheme = strings.ToLower(scheme)
	found, err := recognise(data, scheme)
	if err != nil {
		return nil, err
	}
	file, err := found.file()
	if err != nil {
		return nil, err
	}
	if scheme != "" && scheme != file.Key.Scheme() {
		return nil, fmt.Errorf("the key's scheme is %s, not %.40q: leave the scheme out", file.Key.Scheme(), scheme)
	}
	return file, nil
}

// LoadNodeKey reads the key file at path; see ParseNodeKey.
func LoadNodeKey(path string) (crypto.PrivKey, error) { return load(path, ParseNodeKey) }

// ParseNodeKey reads a key file as a libp2p identity. Besides ed25519 and
// secp256k1 keys it takes the RSA and NIST-curve keys that libp2p knows. For
// a bare secret, call Parse with its scheme and then File.NodeKey.
func ParseNodeKey(data []byte) (crypto.PrivKey, error) {
	found, err := recognise(data, "")
	if err != nil {
		return nil, err
	}
	if found.nodeOnly != nil {
		return found.nodeOnly, nil
	}
	file, err := found.file()
	if err != nil {
		return nil, err
	}
	return file.NodeKey()
}

// NodeKey returns an ed25519 or secp256k1 private key as a libp2p identity.
func (f *File) NodeKey() (crypto.PrivKey, error) {
	if f.Private == nil {
		return nil, fmt.Errorf("%w, and a node needs the private one", ErrPublicOnly)
	}
	switch f.Key.Scheme() {
	case peerstore.Ed25519:
		return crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(f.Private.Secret()))
	case peerstore.Secp256k1:
		return crypto.UnmarshalSecp256k1PrivateKey(f.Private.Secret())
	}
	return nil, fmt.Errorf("libp2p has no %s node keys: use an ed25519 or secp256k1 key", f.Key.Scheme())
}

// Save writes key as Marshal does to a new file that only its owner can read.
// If path exists it is left alone, and the error matches fs.ErrExist.
func Save(path string, key *peerstore.PrivateKey) error {
	data, err := Marshal(key)
	if err != nil {
		return err
	}
	err = atomicfile.Create(path, data, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w, and a key is never overwritten: choose another name", path, fs.ErrExist)
	}
	return err
}

func load[T any](path string, parse func([]byte) (T, error)) (key T, err error) {
	data, err := text.ReadFile(path, MaxSize)
	if err != nil {
		return key, fmt.Errorf("reading the key file: %w", err)
	}
	if key, err = parse(data); err != nil {
		return key, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// contents is what a format's parser found, before any of it is checked.
type contents struct {
	format  string
	scheme  string
	secret  []byte
	publics [][]byte // every copy of the public key in the file
	// nodeOnly, in place of the above, is a key that no validator scheme takes.
	nodeOnly crypto.PrivKey
}

func withSecret(format, scheme string, secret []byte) *contents {
	found := &contents{format: format, scheme: scheme}
	found.setSecret(secret)
	return found
}

// setSecret takes ed25519's usual 64 bytes as a seed and a public key.
func (c *contents) setSecret(secret []byte) {
	c.secret = secret
	if c.scheme == peerstore.Ed25519 && len(secret) == ed25519.PrivateKeySize {
		c.secret = secret[:ed25519.SeedSize]
		c.publics = append(c.publics, secret[ed25519.SeedSize:])
	}
}

func (c *contents) file() (*File, error) {
	if c.nodeOnly != nil {
		return nil, malformed("an %s key can be a node key but not a validator's, whose schemes are %s",
			c.nodeOnly.Type(), strings.Join(peerstore.Schemes(), ", "))
	}
	file := &File{Format: c.format}
	if c.secret != nil {
		var err error
		if file.Private, err = peerstore.NewPrivateKey(c.scheme, c.secret); err != nil {
			return nil, malformed("%s: %w", c.format, err)
		}
		file.Key = file.Private.Key()
	}
	for _, public := range c.publics {
		key, err := peerstore.NewKey(c.scheme, public)
		switch {
		case file.Key.IsZero() && err != nil:
			return nil, malformed("%s: %w", c.format, err)
		case file.Key.IsZero():
			file.Key = key
		case file.Key != key:
			return nil, ErrMismatch
		}
	}
	if file.Key.IsZero() {
		return nil, malformed("%s: it holds no key", c.format)
	}
	return file, nil
}

// cutShort matches, in hex, the start of a libp2p key or of DER, so that the
// first 32 bytes of one are not taken for another secret.
var cutShort = regexp.MustCompile(`^(080[0-3]12|30(82....|81..|..)(0201|30(05|0b|10|13)06))`)

func recognise(data []byte, scheme string) (*contents, error) {
	if len(data) > MaxSize {
		return nil, malformed("it is larger than %d KiB", MaxSize>>10)
	}
	if bytes.HasPrefix(data, []byte("age-encryption.org/")) || bytes.HasPrefix(data, []byte("Salted__")) {
		return nil, ErrEncrypted
	}
	if found, err := parseBinary(data, "DER"); !errors.Is(err, errOtherKind) {
		return found, err
	}
	raw := data
	data, err := text.Decode(raw)
	if err != nil && len(raw) == secretSize && !cutShort.MatchString(hex.EncodeToString(raw)) {
		return bareSecret("raw bytes", scheme, raw)
	}
	if err != nil {
		return nil, malformed("it is neither text, DER, a libp2p key nor 32 raw bytes; %s", knownFormats)
	}
	switch start := bytes.TrimSpace(data); {
	case len(start) == 0:
		return nil, malformed("it is empty")
	case start[0] == '{':
		return parseJSON(data)
	case start[0] == '[':
		return parseSolana(data)
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return parsePEM(data)
	case keytext.HasJSON(data):
		return nil, malformed("%w", keytext.ErrBeforeJSON)
	}
	return parseBare(string(data), scheme)
}

// parseBinary reads a libp2p key or DER. wrapper names what held the bytes.
func parseBinary(data []byte, wrapper string) (*contents, error) {
	if found, err := parseLibp2p(data); !errors.Is(err, errOtherKind) {
		return found, err
	}
	return parseDER(data, wrapper)
}

const knownFormats = "give a CometBFT key, a Solana keypair, PEM, a libp2p key or hex"

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrFormat, fmt.Errorf(format, args...))
}
