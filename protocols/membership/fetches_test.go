package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

func TestAnOfferNeverDeliveredDelaysAStatementOnlyBriefly(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		n, relay, validator := net.node(options{set: set}), net.node(options{}), net.node(options{set: set, signer: keys[0]})
		id := validator.held.Own().ID
		require.NoError(t, frame.Read(send(t, net.host(), n, statementsProtocol, &pb.Offer{Ids: id[:]}), new(pb.Want), maxIDListSize))
		line(n, relay, validator)
		n.learns(fetchPatience+time.Second, keys[0], validator)
	})
}
