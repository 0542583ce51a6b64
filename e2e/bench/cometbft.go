package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/libs/log"
	"github.com/cometbft/cometbft/p2p/conn"
)

const voteChannel = 0x22

var (
	// The default is a CometBFT node's: its [p2p] settings, and its vote channel's queue of 100.
	cometDefault = cometbft("MConnection, default", 100, func(c *conn.MConnConfig) {
		node := config.DefaultP2PConfig()
		c.SendRate, c.RecvRate, c.FlushThrottle = node.SendRate, node.RecvRate, node.FlushThrottleTimeout
	})
	cometTuned = cometbft("MConnection, tuned", fullWindow, func(c *conn.MConnConfig) {
		c.SendRate, c.RecvRate, c.FlushThrottle = 0, 0, time.Millisecond
	})
)

// cometbft is CometBFT's MConnection over its own encrypted connection.
func cometbft(name string, queue int, configure func(*conn.MConnConfig)) contender {
	cfg := conn.DefaultMConnConfig()
	configure(&cfg)
	start := func(_ context.Context, e *env, topo topology, deliver deliverFunc) (sendFunc, error) {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		e.closeLater(ln)
		peers := make([][]*conn.MConnection, topo.nodes)
		for _, edge := range topo.edges() {
			ends, err := secretPair(e, ln)
			if err != nil {
				return nil, err
			}
			for side, at := range edge {
				channels := []*conn.ChannelDescriptor{{ID: voteChannel, Priority: 7, SendQueueCapacity: queue}}
				m := conn.NewMConnectionWithConfig(ends[side], channels,
					func(_ byte, payload []byte) { deliver(at, payload) },
					func(reason any) { e.fail(fmt.Errorf("MConnection: %v", reason)) }, cfg)
				m.SetLogger(log.NewNopLogger())
				if err := m.Start(); err != nil {
					return nil, err
				}
				e.cleanup(func() { _ = m.Stop() })
				peers[at] = append(peers[at], m)
			}
		}
		return func(from int, payload []byte) error {
			payload = bytes.Clone(payload)
			for _, m := range peers[from] {
				if !m.Send(voteChannel, payload) {
					return errors.New("MConnection refused a message")
				}
			}
			return nil
		}, nil
	}
	return contender{name: name, rival: true, window: fullWindow, start: start}
}

// secretPair returns both ends of a new connection to ln, after the handshake.
func secretPair(e *env, ln net.Listener) (ends [2]net.Conn, err error) {
	if ends[0], err = net.Dial("tcp", ln.Addr().String()); err != nil {
		return ends, err
	}
	e.closeLater(ends[0])
	if ends[1], err = ln.Accept(); err != nil {
		return ends, err
	}
	e.closeLater(ends[1])
	err = parallel(len(ends), func(i int) (err error) {
		ends[i], err = conn.MakeSecretConnection(ends[i], ed25519.GenPrivKey())
		return err
	})
	return ends, err
}
