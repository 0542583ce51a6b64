package keyfile

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// parseJSON reads the key files of CometBFT and gno, a lone key as
// show-validator prints it, an EIP-2335 keystore, and kubo's config.
func parseJSON(data []byte) (*contents, error) {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return nil, malformed("line %d is not valid JSON", 1+bytes.Count(data[:syntax.Offset], []byte("\n")))
	}
	file, err := keytext.Unmarshal(data)
	if err != nil {
		return nil, malformed("it is not valid JSON")
	}
	private, public := keytext.Get(file, "privkey"), keytext.Get(file, "pubkey", "validatorkey.pubkey")
	switch {
	case keytext.Get(file, "crypto") != nil: // Ethereum's two keystore formats
		key, err := hex.DecodeString(strings.TrimPrefix(keytext.Text(file, "pubkey"), "0x"))
		if err != nil || keytext.PublicScheme(len(key)) != peerstore.BLS12381 {
			return nil, ErrEncrypted
		}
		return &contents{format: "EIP-2335 keystore", scheme: peerstore.BLS12381, publics: [][]byte{key}}, nil
	case keytext.Get(file, "identity") != nil:
		return parseKubo(file)
	case keytext.Get(file, "validators") != nil:
		return nil, malformed("it is a validator set, and not a key")
	case private != nil || public != nil:
		return parseHalves(private, public)
	}
	key, err := keytext.FromJSON(file)
	switch {
	case key.Scheme == "":
		return nil, malformed(`the JSON has no "priv_key" or "pub_key"; %s`, knownFormats)
	case err != nil:
		return nil, malformed("%w", err)
	case key.Private:
		return parseHalves(file, nil)
	}
	return parseHalves(nil, file)
}

// parseHalves reads the two halves of a key, of which one may be nil.
func parseHalves(private, public any) (*contents, error) {
	found := &contents{format: "CometBFT JSON"}
	// gno's node_key.json leaves out the type, which is always this one.
	if value, ok := private.(string); ok {
		private = map[string]any{"type": "PrivKeyEd25519", "value": value}
	}
	for i, half := range []any{private, public} {
		if half == nil {
			continue
		}
		key, err := keytext.FromJSON(half)
		switch {
		case err != nil:
			return nil, malformed("%w", err)
		case key.Private != (i == 0):
			return nil, malformed(`the type of "priv_key" or "pub_key" is that of the other half`)
		case found.scheme != "" && found.scheme != key.Scheme:
			return nil, ErrMismatch
		}
		found.scheme = key.Scheme
		if key.Private {
			found.setSecret(key.Bytes)
		} else {
			found.publics = append(found.publics, key.Bytes)
		}
	}
	return found, found.keepPublicIfOnlyPinned()
}

// keepPublicIfOnlyPinned drops the secret of a scheme that cannot sign here.
func (c *contents) keepPublicIfOnlyPinned() error {
	if _, ok := peerstore.LookupScheme(c.scheme); ok || c.secret == nil {
		return nil
	}
	if c.scheme == keytext.Secp256k1Eth { // only its hash differs
		key, err := peerstore.NewPrivateKey(peerstore.Secp256k1, c.secret)
		if err != nil {
			return malformed("%s: %w", c.format, err)
		}
		c.publics = append(c.publics, key.Key().Bytes())
	}
	if c.publics != nil {
		c.secret = nil
	}
	return nil
}

func parseKubo(config any) (*contents, error) {
	wire, _ := base64.StdEncoding.DecodeString(keytext.Text(config, "identity.privkey"))
	key, err := crypto.UnmarshalPrivateKey(wire)
	if err != nil {
		return nil, malformed("its Identity has no usable PrivKey: give the config file itself, since ipfs config show leaves the key out")
	}
	if id, err := peer.Decode(keytext.Text(config, "identity.peerid")); err == nil && !id.MatchesPrivateKey(key) {
		return nil, ErrMismatch
	}
	found, err := parseLibp2p(wire)
	if err != nil {
		return nil, malformed("its Identity.PrivKey is not a libp2p key")
	}
	found.format = "kubo config"
	return found, nil
}

// parseSolana reads what solana-keygen writes: the seed, then the public key.
func parseSolana(data []byte) (*contents, error) {
	var pair []byte // encoding/json fills it from an array of numbers below 256
	if json.Unmarshal(data, &pair) != nil || len(pair) != ed25519.PrivateKeySize {
		return nil, malformed("a Solana keypair is a JSON array of 64 numbers from 0 to 255, and this is not")
	}
	return withSecret("Solana keypair", peerstore.Ed25519, pair), nil
}
