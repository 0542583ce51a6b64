package keyfile

import (
	"crypto/ed25519"
	"encoding/json"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// parseJSON reads priv_validator_key.json, node_key.json, and the lone public
// key that `cometbft show-validator` prints.
func parseJSON(data []byte) (*contents, error) {
	var file struct {
		keytext.Typed
		Public     *keytext.Typed  `json:"pub_key"`
		Private    *keytext.Typed  `json:"priv_key"`
		Keystore   json.RawMessage `json:"crypto"` // Ethereum's two keystore formats
		Validators json.RawMessage `json:"validators"`
	}
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, malformed("%w", keytext.JSONError(data, err))
	}
	halves := []*keytext.Typed{file.Private, file.Public}
	switch {
	case file.Keystore != nil:
		return nil, ErrEncrypted
	case file.Validators != nil:
		return nil, malformed("it is a validator set, which foggara validators set reads")
	case file.Private != nil || file.Public != nil:
	case file.Typed != keytext.Typed{}:
		halves = []*keytext.Typed{&file.Typed}
	default:
		return nil, malformed(`the JSON has no "priv_key" or "pub_key"; %s`, knownFormats)
	}
	found := &contents{format: "CometBFT JSON"}
	for _, half := range halves {
		if half == nil {
			continue
		}
		scheme, key, private, err := half.Decode()
		switch {
		case err != nil:
			return nil, malformed("%w", err)
		case half == file.Private && !private, half == file.Public && private:
			return nil, malformed(`the type of "priv_key" or "pub_key" is that of the other half`)
		case found.scheme != "" && found.scheme != scheme:
			return nil, ErrMismatch
		}
		found.scheme = scheme
		if private {
			found.setSecret(key)
		} else {
			found.publics = append(found.publics, key)
		}
	}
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
