package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/testnet"
)

const echoName = "echo"

// requests makes all nodes ask the validators for an echo that names both ends. Only validators may get one.
type requests struct {
	*soak
	asked atomic.Uint64
	ran   sync.Map // questions that a handler has seen
}

func startRequests(s *soak) *requests {
	r := &requests{soak: s}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		s.check(n.Direct().Handle(echoName, func(ctx context.Context, request direct.Request) ([]byte, error) {
			return r.answer(ctx, self.Name(), request), nil
		}), "handle")
		for rng := s.rand("requests " + self.Name()); wait.Sleep(ctx, between(rng, 0, 6*time.Second)) && s.busy.Err() == nil; {
			// Any request may fail while there are faults.
			_ = r.ask(ctx, self, n, s.net.Members()[rng.IntN(s.validators)])
		}
	})
	return r
}

func (r *requests) answer(ctx context.Context, self string, request direct.Request) []byte {
	if bytes.Equal(request.Payload, junk) {
		<-ctx.Done()
		return nil
	}
	if request.From.IsZero() {
		r.violate("%s serves a request from no validator", self)
	}
	if from := r.nameOfKey(request.From); !r.misstates(from) {
		if _, again := r.ran.LoadOrStore(string(request.Payload), true); again {
			r.violate("%s runs request %.12q of %s again", self, request.Payload, from)
		}
	}
	wait.Sleep(ctx, 2*time.Second) // so that faults strike some in the middle
	return fmt.Appendf(request.Payload, "%s %s", request.From, self)
}

func (r *requests) ask(ctx context.Context, self *testnet.Member, n *node.Node, other *testnet.Member) error {
	ctx, cancel := context.WithTimeout(ctx, peeringLimit)
	defer cancel()
	question := payload(r.asked.Add(1))
	reply, err := n.Direct().Request(ctx, other.Key(), echoName, question)
	_, ran := r.ran.Load(string(question))
	switch {
	case r.misstates(self.Name()) || r.misstates(other.Name()):
	case ran && (errors.Is(err, direct.ErrBusy) || errors.Is(err, direct.ErrForbidden) || errors.Is(err, direct.ErrUnknownName)):
		r.violate("%s ran a request of %s, who hears: %v", other.Name(), self.Name(), err)
	case err != nil:
	case !bytes.Equal(reply, fmt.Appendf(question, "%s %s", self.Key(), other.Name())):
		r.violate("%s asks %s, and the reply ends in %q", self.Name(), other.Name(), reply[max(0, len(reply)-90):])
	default:
		r.did(withRequests)
	}
	return err
}
