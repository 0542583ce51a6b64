package heads

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func inventoryOf(entries int) inventory {
	var inv inventory
	for i := range entries {
		origin := peer.ID(fmt.Sprint(i))
		inv.have = append(inv.have, version{origin, uint64(i), ID{byte(i)}})
		inv.want = append(inv.want, origin)
	}
	return inv
}

func TestInventoryRoundTripsUpToItsBound(t *testing.T) {
	for _, entries := range []int{0, 1, inventoryChunk, inventoryChunk + 1, maxInventory, maxInventory + 1} {
		var wire bytes.Buffer
		require.NoError(t, writeInventory(&wire, inventoryOf(entries)))
		got, err := readInventory(&wire)
		require.NoError(t, err)
		require.Equal(t, inventoryOf(min(entries, maxInventory)), got)
		require.Zero(t, wire.Len())
	}
	endless := bytes.Repeat([]byte{2, 0x18, 1}, 1000) // frames that only say "more"
	_, err := readInventory(bytes.NewReader(endless))
	require.ErrorIs(t, err, errInventory)
}

func FuzzInventory(f *testing.F) {
	for _, entries := range []int{0, 3} {
		var wire bytes.Buffer
		require.NoError(f, writeInventory(&wire, inventoryOf(entries)))
		f.Add(wire.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		inv, err := readInventory(bytes.NewReader(data))
		if err != nil {
			return
		}
		var wire bytes.Buffer
		require.NoError(t, writeInventory(&wire, inv))
		again, err := readInventory(&wire)
		require.NoError(t, err)
		require.Equal(t, inv, again)
	})
}
