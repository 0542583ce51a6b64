package keyfile

import (
	"bytes"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/foggara/foggara/peerstore"
)

// The PEM block for schemes that have no PKCS#8 form. It holds the bare
// secret, under the headers Version and Scheme.
const (
	ownBlock   = "FOGGARA PRIVATE KEY"
	ownVersion = "1"
)

// Marshal returns key as PEM: PKCS#8, which OpenSSL reads, for ed25519,
// secp256k1 and mldsa65, and a FOGGARA PRIVATE KEY block for other schemes.
func Marshal(key *peerstore.PrivateKey) ([]byte, error) {
	der, err := marshalPKCS8(key)
	if err != nil {
		return nil, err
	}
	if der != nil {
		return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
	}
	headers := map[string]string{"Version": ownVersion, "Scheme": key.Key().Scheme()}
	return pem.EncodeToMemory(&pem.Block{Type: ownBlock, Headers: headers, Bytes: key.Secret()}), nil
}

// parsePEM reads the one key among a file's blocks. It may be there twice, as
// a private and a public block.
func parsePEM(data []byte) (*contents, error) {
	// A block pasted from YAML or a message is indented, which encoding/pem refuses.
	var rest []byte
	for line := range bytes.Lines(data) {
		rest = append(append(rest, bytes.TrimSpace(line)...), '\n')
	}
	if bytes.Contains(rest, []byte("-----BEGIN PGP MESSAGE")) || bytes.Contains(rest, []byte("-----BEGIN TENDERMINT PRIVATE KEY")) {
		return nil, ErrEncrypted // armour with a checksum line, so not PEM
	}
	var key *contents
	for range bytes.Count(rest, []byte("-----BEGIN ")) {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return nil, malformed("a PEM block is damaged or cut short")
		}
		found, err := parseBlock(block)
		switch {
		case err != nil:
			return nil, err
		case found == nil:
		case key == nil:
			key = found
		case found.private() == key.private():
			return nil, malformed("it holds more than one key: keep one in the file")
		case found.scheme != key.scheme:
			return nil, ErrMismatch
		case found.private():
			found.publics = append(found.publics, key.publics...)
			key = found
		default:
			key.publics = append(key.publics, found.publics...)
		}
	}
	if key == nil {
		return nil, malformed("none of its PEM blocks is a PRIVATE KEY, an EC PRIVATE KEY or a PUBLIC KEY")
	}
	return key, nil
}

func (c *contents) private() bool { return c.secret != nil || c.nodeOnly != nil }

// parseBlock returns nil for a block that is no key, such as EC PARAMETERS.
func parseBlock(block *pem.Block) (*contents, error) {
	switch {
	case strings.Contains(block.Type+block.Headers["Proc-Type"], "ENCRYPTED"):
		return nil, ErrEncrypted
	case block.Type == "OPENSSH PRIVATE KEY":
		return nil, malformed("OpenSSH keys are not read; %s", knownFormats)
	case block.Type == ownBlock && block.Headers["Version"] != ownVersion:
		return nil, malformed("its %s block is not of version %s: upgrade Foggara", ownBlock, ownVersion)
	case block.Type == ownBlock:
		return &contents{format: "PEM, Foggara", scheme: block.Headers["Scheme"], secret: block.Bytes}, nil
	case !strings.HasSuffix(block.Type, " KEY"):
		return nil, nil
	}
	found, err := parseDER(block.Bytes, "PEM")
	if errors.Is(err, errOtherKind) {
		return nil, malformed("its PEM block is damaged, or is not PKCS#8, SEC1 or a public key")
	}
	return found, err
}
