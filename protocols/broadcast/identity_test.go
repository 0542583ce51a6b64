package broadcast

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

func (m *member) sign(t *testing.T, id peer.ID, expiry time.Time) *peerstore.Binding {
	binding := &peerstore.Binding{Network: testNetwork, Validator: m.key, Peer: id, Serial: m.store.NextSerial(m.key), Expiry: expiry}
	require.NoError(t, binding.Sign(m.signer))
	return binding
}

func (m *member) revocation(t *testing.T) *peerstore.Binding { return m.sign(t, "", time.Time{}) }

func TestOnlyAProvenValidatorGetsAPeering(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		to, honest, victim := c.members[0], c.members[1], c.members[2]
		outsider := c.start(c.invent())
		for name, attempt := range map[string]struct {
			from   *member
			change func(*pb.Hello)
			reason string
		}{
			"no card":         {honest, func(h *pb.Hello) { h.Card = nil }, "bad card"},
			"a forged card":   {honest, func(h *pb.Hello) { h.Card = append([]byte{}, h.Card...); h.Card[len(h.Card)-1]++ }, "bad card"},
			"another's card":  {outsider, func(h *pb.Hello) { h.Card = victim.store.OwnCard() }, "the card belongs to"},
			"another network": {honest, func(h *pb.Hello) { h.Network = "main\x1b" }, `networks differ: "main\x1b"`},
			"another version": {honest, func(h *pb.Hello) { h.Versions = []uint32{2} }, "no version"},
			"outside the set": {outsider, func(*pb.Hello) {}, "outside the validator set"},
		} {
			c.net.Isolate(victim.ip)
			hosttest.Connect(t, attempt.from.host, to.host)
			conn := attempt.from.host.Network().ConnsToPeer(to.host.ID())[0]
			hello := attempt.from.hello(7)
			attempt.change(hello)
			control, _, err := openStream(c.within(time.Second), conn, peeringProtocol, hello)
			require.NoError(t, err)
			lane, _, err := openStream(c.within(time.Second), conn, laneProtocol, &pb.LaneHello{Peering: 7})
			require.NoError(t, err)

			var answer pb.Hello
			require.NoError(t, frame.Read(control, &answer, maxHello), name)
			require.Contains(t, answer.GetRefusal().GetReason(), attempt.reason, name)
			_, err = lane.Read(make([]byte, 1))
			require.ErrorIs(t, err, network.ErrReset, name)
		}
		c.expectNoEvents(to)
	})
}

func TestUnfinishedHellosAreBounded(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		to, honest := c.members[0], c.members[1]
		for range maxStrangerHandshakes/maxPeerHandshakes + 2 {
			stranger := c.newHost(c.invent())
			hosttest.Connect(t, stranger, to.host)
			go func() {
				for range 2 * maxPeerHandshakes {
					if stream, err := stranger.NewStream(t.Context(), to.host.ID(), peeringProtocol); err == nil {
						_, _ = stream.Write([]byte{100})
					}
				}
			}()
		}
		time.Sleep(500 * time.Millisecond)
		waiting := func() int {
			to.mu.Lock()
			defer to.mu.Unlock()
			return to.admission.strangers
		}
		require.Equal(t, maxStrangerHandshakes, waiting())
		c.introduce(to, honest)
		c.expectBoth(to, honest, Up, time.Second)
		time.Sleep(handshakeTimeout)
		require.Zero(t, waiting())
	})
}

func TestAPeeringEndsWithItsBinding(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		a, revoked, expiring := c.mesh()[0], c.members[1], c.members[2]
		require.NoError(t, a.store.SetBinding(revoked.revocation(t)))
		require.ErrorIs(t, a.SendToValidator(t.Context(), revoked.key, Message{}), ErrUnverified, "at once")
		require.Contains(t, c.expect(a, Down, 0).Reason, "revoked")

		require.NoError(t, expiring.store.SetBinding(expiring.sign(t, expiring.host.ID(), time.Now().Add(time.Minute))))
		c.introduce(a, expiring)
		time.Sleep(time.Minute - time.Second)
		c.expectNoEvents(a)
		c.expect(a, Down, 2*time.Second)
		time.Sleep(time.Minute)
		c.expectNoEvents(a)
		require.Contains(t, a.statusOf(expiring).Reason, "expired")
		require.Contains(t, revoked.statusOf(a).Reason, "revoked")
	})
}

func TestAValidatorMovesToAnotherNode(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, old := c.mesh()[0], c.members[1]
		moved := c.invent()
		moved.signer, moved.key = old.signer, old.key
		c.introduce(c.start(moved), a)
		require.Equal(t, old.host.ID(), c.expect(a, Down, time.Second).Peer)
		require.Equal(t, moved.host.ID(), c.expect(a, Up, time.Second).Peer)
		time.Sleep(time.Minute) // the old node goes on showing its card
		c.expectNoEvents(a)
		c.talk(a, moved)
	})
}

func TestTheSetChangesWithoutLosingAMessage(t *testing.T) {
	simulate(t, 4, Config{}, func(t *testing.T, c *cluster) {
		leaving, staying := c.mesh()[0], c.members[1:4]
		joining := c.invent()
		c.set = append(c.set[1:4:4], peerstore.Validator{Key: joining.key})
		c.introduce(c.start(joining), staying...)

		ctx, stop := context.WithCancel(t.Context())
		var voters sync.WaitGroup
		sent := make([]int, len(staying))
		for i, m := range staying {
			voters.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
					if _, err := m.BroadcastToValidators(t.Context(), numbered(Urgent, sent[i], 4), m.Targets()); err == nil {
						sent[i]++
					}
				}
			})
		}
		for _, m := range staying {
			time.Sleep(5 * time.Second)
			require.NoError(t, m.store.SetValidators(c.set))
			require.Equal(t, joining.key, c.expect(m, Up, maxPause+time.Second).Validator)
		}
		last := staying[2]
		require.True(t, last.statusOf(leaving).Leaving)
		require.NoError(t, last.SendToValidator(t.Context(), leaving.key, Message{}), "in its grace period")
		time.Sleep(peerstore.DefaultGrace + 2*maxPause)
		stop()
		voters.Wait()

		for _, m := range staying {
			require.Equal(t, leaving.key, c.expect(m, Down, 0).Validator)
			require.ErrorIs(t, m.SendToValidator(t.Context(), leaving.key, Message{}), ErrNotFound)
			require.Contains(t, leaving.statusOf(m).Reason, "outside the validator set")
			next := map[peerstore.Key]int{}
			for range 2 * sent[0] {
				got := c.receive(m)
				require.Equal(t, next[got.From], numberOf(got))
				next[got.From]++
			}
		}
		c.expectNoEvents(staying...)
		require.NoError(t, joining.WaitReachable(c.within(0), -1))
	})
}

func FuzzHello(f *testing.F) {
	c := onLoopback(f, "tcp", 2, Config{})
	to, from := c.members[0], c.members[1]
	stranger := c.newHost(c.invent()).ID()
	seed, err := proto.Marshal(from.hello(1))
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, wire []byte) {
		var hello pb.Hello
		if proto.Unmarshal(wire, &hello) == nil {
			_, err := to.check(context.Background(), &hello, stranger)
			require.Error(t, err)
			require.NotContains(t, reasonOf(err), "\n")
		}
	})
}

func FuzzHeartbeat(f *testing.F) {
	f.Add([]byte{8, 1, 16, 1, 24, 5, 32, 1})
	f.Fuzz(func(t *testing.T, wire []byte) {
		var beat pb.Heartbeat
		if proto.Unmarshal(wire, &beat) != nil {
			return
		}
		var p pulse
		p.start(time.Second, 0)
		p.ask()
		p.next(0)
		alive, rtt := p.hear(&beat)
		require.Equal(t, beat.Echo == 1 || beat.ReceivedBytes > 0, alive, "only what was sent can be echoed")
		require.GreaterOrEqual(t, rtt, time.Duration(0))
		alive, _ = p.hear(&beat)
		require.False(t, alive, "a repeat proves nothing")
	})
}

func TestAHostWithAnotherKeyThanTheStoreIsRefused(t *testing.T) {
	store, err := peerstore.Open(peerstore.Config{Network: testNetwork, NodeKey: hosttest.NodeKey(t)})
	require.NoError(t, err)
	defer store.Close()
	_, err = New(hosttest.New(t), store, Config{})
	require.ErrorContains(t, err, "give both the same key")
}
