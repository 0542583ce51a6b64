package certs

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	p2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/simlink"
)

// A bubble's clock starts in 2000, so whatever is made outside was made by a
// clock that was far ahead.

func TestTLSRecoversWhenTheClockIsPutBack(t *testing.T) {
	newKey := func() crypto.PrivKey {
		key, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
		require.NoError(t, err)
		return key
	}
	key := newKey()
	id, err := peer.IDFromPrivateKey(key)
	require.NoError(t, err)
	renewed := NewTLS(p2ptls.ID, key, nil)
	stale, err := renewed.transport()
	require.NoError(t, err)

	synctest.Test(t, func(t *testing.T) {
		client, err := p2ptls.New(p2ptls.ID, newKey(), nil)
		require.NoError(t, err)
		handshake := func(serve func(net.Conn)) error {
			near, far := net.Pipe()
			defer func() { _, _ = near.Close(), far.Close() }()
			require.NoError(t, near.SetDeadline(time.Now().Add(time.Second)))
			go serve(far)
			_, err := client.SecureOutbound(t.Context(), near, id)
			return err
		}
		err = handshake(func(c net.Conn) { _, _ = stale.SecureInbound(t.Context(), c, "") })
		require.Error(t, err)
		require.Contains(t, dial.WithRemedy(err.Error()), "clocks")
		require.NoError(t, handshake(func(c net.Conn) { _, _ = renewed.SecureInbound(t.Context(), c, "") }))
	})
}

func TestQUICCertificateIgnoresTheClock(t *testing.T) {
	madeAhead := QUIC()
	synctest.Test(t, func(t *testing.T) {
		links := simlink.New(simlink.Config{})
		defer func() { require.NoError(t, links.Close()) }()
		start := func(i int, opts ...libp2p.Option) host.Host {
			h, err := links.NewHost(simlink.Addr(i), opts...)
			require.NoError(t, err)
			return h
		}
		plain, own := start(0), start(1, func(c *config.Config) error {
			c.Transports = nil
			return c.Apply(libp2p.Transport(quic.NewTransport, madeAhead))
		})
		defer func() { _, _ = plain.Close(), own.Close() }()
		require.NoError(t, plain.Connect(t.Context(), *host.InfoFromHost(own)))
	})
}
