package node

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	p2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/node/internal/certs"
	"github.com/foggara/foggara/protocols/flow"
)

// transportDefaults fills in the transports, their security and their multiplexer.
func (n *Node) transportDefaults(c *libp2p.Config) error {
	var opts []libp2p.Option
	if len(c.PSK) > 0 && slices.ContainsFunc(slices.Concat(n.cfg.Listen, c.ListenAddrs), dial.IsQUIC) {
		return errors.New("libp2p.PrivateNetwork does not work on QUIC: listen on TCP alone, or use Config.Secrets")
	}
	if c.Transports == nil {
		// With SO_REUSEPORT, crossed dials fail and a port in use goes unnoticed.
		opts = append(opts, libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()))
		ws, err := n.webSocket(slices.Concat(n.cfg.Listen, c.ListenAddrs))
		if err != nil {
			return err
		}
		opts = append(opts, ws)
		if len(c.PSK) == 0 {
			opts = append(opts, libp2p.Transport(quic.NewTransport, certs.QUIC()))
		}
	}
	if c.SecurityTransports == nil && !c.Insecure {
		opts = append(opts, libp2p.Security(p2ptls.ID, certs.NewTLS), libp2p.Security(noise.ID, noise.New))
	}
	if c.Muxers == nil {
		opts = append(opts, flow.Muxer(), func(c *libp2p.Config) error {
			c.Muxers[0].Muxer = n.limits.BoundUnread(c.Muxers[0].Muxer)
			return nil
		})
	}
	return c.Apply(opts...)
}
