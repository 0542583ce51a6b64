package soak

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/testnet"
)

// startStreams makes the validators dial each other. Each end writes what names both, in
// parts and with pauses, and the other must read a prefix of that, and EOF only after all.
func startStreams(s *soak) {
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		if self.Key().IsZero() {
			return
		}
		listener, err := n.Direct().Listen("soak")
		if !s.check(err, self.Name()+" listens") {
			return
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		defer listener.Close()
		wg.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				wg.Go(func() { _ = s.converse(ctx, self.Name(), conn.(*direct.Conn)) })
			}
		})
		for rng := s.rand("streams " + self.Name()); wait.Sleep(ctx, between(rng, 0, 15*time.Second)); {
			if other := s.net.Members()[rng.IntN(s.validators)]; s.busy.Err() == nil {
				_ = s.dialStream(ctx, self, n, other) // any may fail while there are faults
			}
		}
	})
}

func (s *soak) dialStream(ctx context.Context, self *testnet.Member, n *node.Node, other *testnet.Member) error {
	conn, err := n.Direct().Dial(ctx, other.Key(), "soak")
	if err != nil {
		return err
	}
	return s.converse(ctx, self.Name(), conn.(*direct.Conn))
}

func (s *soak) converse(ctx context.Context, self string, conn *direct.Conn) error {
	const parts = 4
	part := func(from, to string, i int) []byte {
		return bytes.Repeat(fmt.Appendf(nil, "%s>%s %d ", from, to, i), 300)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Reset)()
	other := s.nameOfKey(conn.Key())
	var want []byte
	for i := range parts {
		want = append(want, part(other, self, i)...)
		if _, err := conn.Write(part(self, other, i)); err != nil || !wait.Sleep(ctx, time.Second) {
			conn.Reset() // a Close would say that this was all
		}
	}
	_ = conn.CloseWrite() // the read fails too
	got, err := io.ReadAll(conn)
	if !s.misstates(other) && (!bytes.HasPrefix(want, got) || err == nil && len(got) < len(want)) {
		s.violate("%s reads %d bytes of %d from %s, altered or cut short (%v)", self, len(got), len(want), other, err)
	}
	if err == nil {
		s.did(withStreams)
	}
	return err
}
