package keyfile

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// secretSize is the length of a secret in every built-in scheme.
const secretSize = 32

// parseBare reads a file that is one value, perhaps wrapped over several
// lines and among # comments.
func parseBare(file, scheme string) (*contents, error) {
	var words []string
	for line := range strings.Lines(file) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.Fields(line)...)
	}
	value := strings.Trim(strings.Join(words, ""), `"'`)

	if key, err := keytext.FromBech32(value); err == nil && !key.Private {
		return &contents{format: "bech32", scheme: key.Scheme, publics: [][]byte{key.Bytes}}, nil
	}
	// scheme:hex is how Foggara writes a public key, and never a secret.
	if prefix, digits, ok := strings.Cut(value, ":"); ok {
		readings := keytext.Readings(digits)
		if len(readings) != 1 || readings[0].Encoding != keytext.Hex || len(prefix) > secretSize {
			return nil, malformed("it is not one key written as scheme:hex; %s", knownFormats)
		}
		return &contents{format: "scheme:hex", scheme: prefix, publics: [][]byte{readings[0].Bytes}}, nil
	}

	err := malformed("its text is not a key in hex, base64 or base58; %s", knownFormats)
	for _, reading := range keytext.Readings(value) {
		var found *contents
		if found, err = parseValue(reading, scheme); err == nil {
			return found, nil
		}
	}
	return nil, err
}

func parseValue(reading keytext.Reading, scheme string) (*contents, error) {
	b, format := reading.Bytes, reading.Encoding
	isHex := reading.Encoding == keytext.Hex
	switch {
	case len(b) == secretSize && !isHex:
		// Tools print public keys this way, and taking one for a secret would go unnoticed.
		return nil, malformed("32 bytes of %s may be a public key or a secret: write the one as scheme:hex, the other as hex", format)
	case len(b) == secretSize:
		return bareSecret(format, scheme, b)
	}
	if found, err := parseBinary(b, format); !errors.Is(err, errOtherKind) {
		return found, err
	}
	if key, ok := keytext.Ethereum(b); ok && isHex {
		return &contents{format: format, scheme: key.Scheme(), publics: [][]byte{key.Bytes()}}, nil
	}
	if len(b) == ed25519.PrivateKeySize && (scheme == "" || scheme == peerstore.Ed25519) {
		return withSecret(format, peerstore.Ed25519, b), nil
	}
	if sized := keytext.PublicScheme(len(b)); isHex && sized != "" && (scheme == "" || scheme == sized) {
		return &contents{format: format, scheme: sized, publics: [][]byte{b}}, nil
	}
	if isHex && scheme != "" {
		return &contents{format: format, scheme: scheme, secret: b}, nil
	}
	return nil, malformed("it holds %d bytes of %s, which is no known key; %s", len(b), format, knownFormats)
}

// bareSecret never guesses the scheme: Substrate's node keys are Ed25519 and
// Lighthouse's secp256k1, and both are 32 bytes and nothing else.
func bareSecret(format, scheme string, secret []byte) (*contents, error) {
	if scheme == "" {
		return nil, fmt.Errorf("%w (%s)", ErrNeedScheme, strings.Join(peerstore.Schemes(), ", "))
	}
	return &contents{format: format, scheme: scheme, secret: secret}, nil
}
