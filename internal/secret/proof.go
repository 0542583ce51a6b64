package secret

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// side is an end of a connection.
type side byte

const (
	dialer   side = 1
	listener side = 2
)

// ends is the two peers of a connection. The transport has authenticated both, so
// a proof that names them and its side is of no use to anybody else, nor in return.
type ends struct{ dialer, listener peer.ID }

func (e ends) proof(k Key, by side) []byte {
	message := append([]byte("foggara/secret/1"), byte(by))
	for _, id := range []peer.ID{e.dialer, e.listener} {
		message = append(binary.BigEndian.AppendUint16(message, uint16(len(id))), id...)
	}
	return k.mac(message)
}

// write sends a count and a proof of each key.
func (e ends) write(w io.Writer, keys []Key, by side) error {
	message := []byte{byte(len(keys))}
	for _, k := range keys {
		message = append(message, e.proof(k, by)...)
	}
	_, err := w.Write(message)
	return err
}

// read returns those of keys that the other side proves, or ErrWrong if none.
func (e ends) read(r io.Reader, keys []Key, by side) (shared []Key, err error) {
	var count [1]byte
	if _, err := io.ReadFull(r, count[:]); err != nil {
		return nil, err
	}
	if count[0] > MaxSecrets {
		return nil, ErrWrong
	}
	proofs := make([]byte, int(count[0])*sha256.Size)
	if _, err := io.ReadFull(r, proofs); err != nil {
		return nil, err
	}
	for _, k := range keys {
		want := e.proof(k, by)
		for got := range slices.Chunk(proofs, sha256.Size) {
			if hmac.Equal(got, want) {
				shared = append(shared, k)
				break
			}
		}
	}
	if len(shared) == 0 {
		return nil, ErrWrong
	}
	return shared, nil
}
