package membership

import (
	"crypto/rand"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

func TestForgeriesCostBoundedWorkAndStarveNobody(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, "counted", 2)
		n := net.node(options{set: set})
		forged, err := (&peerstore.Binding{Network: testNetwork, Validator: keys[0].Key(), Serial: 1 << 60, Signature: make([]byte, 64)}).MarshalBinary()
		require.NoError(t, err)
		validator, relay := net.node(options{set: set, signer: keys[0]}), net.node(options{})
		_, _, err = relay.store.AddCard(cardOf(t, keys[1]))
		require.NoError(t, err)

		const strangers, each, cost = 8, 200, 101
		before, began := verifications.Load(), time.Now()
		var wg sync.WaitGroup
		defer wg.Wait()
		for range strangers {
			ids := make([]byte, each*statement.IDSize)
			_, _ = rand.Read(ids)
			stream := send(t, net.host(), n, statementsProtocol, &pb.Offer{Ids: ids}, &pb.Delivery{Statements: slices.Repeat([][]byte{forged}, each)})
			wg.Go(func() { _, _ = io.ReadAll(stream) })
		}
		time.Sleep(5 * time.Second)
		n.connect(validator, relay)
		hosttest.Eventually(t, 2*time.Second, "honest cards get their turn", n.knowsAll)
		require.Positive(t, n.Stats().StatementsRejected)
		honest := 4 // two cards, here and at the relay
		require.LessOrEqual(t, int(verifications.Load()-before), int(wasteBurst+wasteRate*time.Since(began).Seconds())/cost+1+honest)
	})
}
