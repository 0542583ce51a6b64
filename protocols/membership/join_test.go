package membership

import (
	"bytes"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestJoiningByOneAddress(t *testing.T) {
	onEachTransport(t, func(t *testing.T, newHost func(...libp2p.Option) host.Host) {
		description := bytes.Repeat([]byte("# a large validator set\n"), 100_000)
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		seed, joiner := start(t, newHost(), options{set: set, signer: keys[0], config: Config{Description: description}}), newHost()
		got, err := Fetch(t.Context(), joiner, addrOf(seed.host))
		require.NoError(t, err)
		require.Equal(t, description, got)
		start(t, joiner, options{set: set}).learns(patience, keys[0], seed)

		_, err = Fetch(t.Context(), newHost(), addrOf(joiner))
		require.ErrorIs(t, err, ErrNoDescription)
		_, err = Fetch(t.Context(), newHost(), addrOf(newHost()))
		requireStep(t, err, StepFetch, "not a Foggara node")
	})
}
