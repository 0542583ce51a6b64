package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

func TestManyLargeCardsTakeSeveralDeliveries(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.MLDSA65, 30)
		holder, late := net.node(options{set: set}), net.node(options{set: set})
		for _, key := range keys {
			_, _, err := holder.store.AddCard(cardOf(t, key))
			require.NoError(t, err)
		}
		late.connect(holder)
		hosttest.Eventually(t, time.Second, "all arrive", late.knowsAll)
		require.EqualValues(t, len(keys), late.Stats().StatementsReceived)
	})
}
