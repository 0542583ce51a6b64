package keyfile

import (
	"crypto/ed25519"

	"github.com/foggara/foggara/peerstore"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/crypto/pb"
	"google.golang.org/protobuf/proto"
)

// parseLibp2p reads data if it is exactly libp2p's key message: a type, then
// the key's bytes. Private and public keys share that layout.
func parseLibp2p(data []byte) (*contents, error) {
	var message pb.PrivateKey
	if len(data) < 4 || data[0] != 0x08 || data[2] != 0x12 || proto.Unmarshal(data, &message) != nil || len(message.ProtoReflect().GetUnknown()) > 0 {
		return nil, errOtherKind
	}
	found := &contents{format: "libp2p protobuf"}
	key := message.GetData()
	switch message.GetType() {
	case pb.KeyType_Ed25519:
		found.scheme = peerstore.Ed25519
		switch len(key) {
		case ed25519.PublicKeySize:
			found.publics = [][]byte{key}
		case ed25519.PrivateKeySize + ed25519.PublicKeySize: // old versions repeat the public key
			found.publics = [][]byte{key[ed25519.PrivateKeySize:]}
			found.setSecret(key[:ed25519.PrivateKeySize])
		default:
			found.setSecret(key)
		}
	case pb.KeyType_Secp256k1:
		found.scheme = peerstore.Secp256k1
		if len(key) == secretSize {
			found.secret = key
		} else {
			found.publics = [][]byte{key}
		}
	default:
		var err error
		if found.nodeOnly, err = crypto.UnmarshalPrivateKey(data); err != nil {
			return nil, malformed("the libp2p key is damaged, too weak, or a public key of no validator scheme")
		}
	}
	return found, nil
}
