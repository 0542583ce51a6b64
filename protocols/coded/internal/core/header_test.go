package core

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
)

// The code's output is wire format, so a new version of its library must not change it.
func TestTheProtocolPageHasTheseVectors(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/protocol.md")
	require.NoError(t, err)
	keys, payload := make([]peerstore.Key, 256), make([]byte, 20000)
	for i := range keys {
		keys[i], _ = peerstore.NewKey("test", []byte{byte(i)})
	}
	for i := range payload {
		payload[i] = byte(i % 251)
	}
	for _, shape := range []codeword.Shape{{Size: 100, Pieces: 1}, {Size: 1000, Relays: 3, Pieces: 6}, {Size: 20000, Relays: 50, Pieces: 150}} {
		word, err := codeword.Encode(shape, payload[:shape.Size], Names(keys))
		require.NoError(t, err)
		h := header{Origin: name(keys[255]), Run: 1, Sequence: 2, Shape: shape, PayloadRoot: word.Payload.Tree.Root(), SharesRoot: word.SharesRoot}
		vector := fmt.Sprintf("size %d, relays %d, pieces %d\n  payload_root %x\n  shares_root  %x\n  ID           %x\n",
			h.Size, h.Relays, h.Pieces, h.PayloadRoot, h.SharesRoot, h.ID("demo"))
		assert.Contains(t, string(page), vector)

		parsed, err := parseHeader(h.Wire())
		require.NoError(t, err)
		require.Equal(t, &h, parsed)
	}
}
