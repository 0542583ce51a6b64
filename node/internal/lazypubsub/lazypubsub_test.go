package lazypubsub

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

type member struct {
	host.Host
	topic *pubsub.Topic // not subscribed to
}

// simulate gives f a way to start members, lazy or with plain gossipsub.
func simulate(t *testing.T, f func(t *testing.T, start func(lazy bool) member)) {
	synctest.Test(t, func(t *testing.T) {
		net, hosts := simlink.New(simlink.Config{Link: simlink.Link{Latency: 10 * time.Millisecond}}), 0
		t.Cleanup(func() { _ = net.Close() })
		f(t, func(lazy bool) member {
			hosts++
			h, err := net.NewHost(simlink.Addr(hosts))
			require.NoError(t, err)
			t.Cleanup(func() { _ = h.Close() })
			given, opts := h, []pubsub.Option(nil)
			if lazy {
				wrapped, err := New(h)
				require.NoError(t, err)
				go wrapped.Run(t.Context())
				given, opts = wrapped, append(opts, wrapped.Option())
			}
			ps, err := pubsub.NewGossipSub(t.Context(), given, opts...)
			require.NoError(t, err)
			topic, err := ps.Join("news")
			require.NoError(t, err)
			return member{h, topic}
		})
	})
}

func (m member) streams() (count int) {
	for _, conn := range m.Network().Conns() {
		for _, s := range conn.GetStreams() {
			if strings.HasPrefix(string(s.Protocol()), "/meshsub/") {
				count++
			}
		}
	}
	return count
}

func (m member) subscribe(t *testing.T) *pubsub.Subscription {
	sub, err := m.topic.Subscribe()
	require.NoError(t, err)
	return sub
}

func (m member) reaches(t *testing.T, sub *pubsub.Subscription) {
	t.Helper()
	time.Sleep(2 * time.Second)
	require.NoError(t, m.topic.Publish(t.Context(), []byte("hello")))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	got, err := sub.Next(ctx)
	require.NoError(t, err)
	require.Equal(t, m.ID(), got.GetFrom())
}

func TestStreamsOpenWithTheFirstTopicOfEitherEnd(t *testing.T) {
	simulate(t, func(t *testing.T, start func(bool) member) {
		a, early, late := start(true), start(true), start(true)
		hosttest.Connect(t, early, a)
		time.Sleep(time.Minute)
		require.Zero(t, a.streams())

		sub := a.subscribe(t)
		early.reaches(t, sub)
		hosttest.Connect(t, late, a)
		late.reaches(t, sub)

		require.NoError(t, late.Network().ClosePeer(a.ID()))
		time.Sleep(time.Second)
		hosttest.Connect(t, late, a)
		late.reaches(t, sub)
	})
}

func TestPlainGossipsubPeersTakePart(t *testing.T) {
	simulate(t, func(t *testing.T, start func(bool) member) {
		lazy, plain := start(true), start(false)
		hosttest.Connect(t, plain, lazy)
		sub := plain.subscribe(t)
		lazy.reaches(t, sub)
		plain.reaches(t, lazy.subscribe(t))
	})
}
