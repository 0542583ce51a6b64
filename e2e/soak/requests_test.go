package soak

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/testnet"
)

// requests makes the validators ask each other for an echo that names both ends.
type requests struct {
	*soak
	asked, answered atomic.Uint64
}

func startRequests(busy context.Context, s *soak) *requests {
	r := &requests{soak: s}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		if self.Key().IsZero() {
			return
		}
		s.check(n.Direct().Handle("echo", func(_ context.Context, request direct.Request) ([]byte, error) {
			return fmt.Appendf(request.Payload, "%s %s", request.From, self.Name()), nil
		}), "handle")
		for rng := s.rand("requests " + self.Name()); wait.Sleep(ctx, between(rng, 0, 10*time.Second)) && busy.Err() == nil; {
			// Any request may fail while there are faults.
			_ = r.ask(ctx, self, n, s.net.Members()[rng.IntN(nodes)])
		}
	})
	return r
}

func (r *requests) ask(ctx context.Context, self *testnet.Member, n *node.Node, other *testnet.Member) error {
	ctx, cancel := context.WithTimeout(ctx, peeringLimit)
	defer cancel()
	question := payload(r.asked.Add(1))
	reply, err := n.Direct().Request(ctx, other.Key(), "echo", question)
	if err != nil {
		return err
	}
	r.answered.Add(1)
	if !bytes.Equal(reply, fmt.Appendf(question, "%s %s", self.Key(), other.Name())) {
		r.violate("%s asks %s, and the reply ends in %q", self.Name(), other.Name(), reply[max(0, len(reply)-90):])
	}
	return nil
}

// finish requires an answer between validators of the set.
func (r *requests) finish(set []string) {
	r.check(r.ask(r.t.Context(), r.net.Member(set[0]), r.net.Node(set[0]), r.net.Member(set[1])), "the last request")
}

func (r *requests) String() string { return fmt.Sprintf("%d requests answered", r.answered.Load()) }
