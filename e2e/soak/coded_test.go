package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/testnet"
)

// codedLimit is how long a coded message is promised to stay available.
const codedLimit = 30 * time.Second

// proposals makes the validators send coded messages, and checks each delivery.
type proposals struct {
	*soak

	mu        sync.Mutex
	sent      []proposal
	holders   map[int][]string // by index in sent
	delivered int
}

type proposal struct {
	origin  string
	payload []byte
}

func startProposals(busy context.Context, s *soak) *proposals {
	p := &proposals{soak: s, holders: map[int][]string{}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		if self.Key().IsZero() {
			return
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { p.receive(ctx, self.Name(), n) })
		// Most are small enough to go as copies, which costs the soak less.
		for rng := s.rand("coded " + self.Name()); wait.Sleep(ctx, between(rng, 0, 40*time.Second)) && busy.Err() == nil; {
			if _, err := p.send(ctx, self.Name(), rng.IntN(4) == 0); !errors.Is(err, coded.ErrNoBinding) && ctx.Err() == nil {
				s.check(err, self.Name()+" proposes")
			}
		}
	})
	return p
}

func (p *proposals) send(ctx context.Context, origin string, large bool) (index int, err error) {
	p.mu.Lock()
	index = len(p.sent)
	data := payload(uint64(index))
	if large {
		data = bytes.Repeat(data, 1+300<<10/len(data))
	}
	p.sent = append(p.sent, proposal{origin, data})
	p.mu.Unlock()
	if n := p.net.Node(origin); n != nil {
		_, err = n.Coded().Broadcast(ctx, data)
	}
	return index, err
}

func (p *proposals) receive(ctx context.Context, self string, n *node.Node) {
	had := map[int]bool{} // in this life
	for {
		got, err := n.Coded().Receive(ctx)
		if ctx.Err() != nil || !p.check(err, self+" receives coded messages") {
			return
		}
		origin := p.name(func(m *testnet.Member) bool { return m.Key() == got.From })
		p.mu.Lock()
		index := slices.IndexFunc(p.sent, func(s proposal) bool { return s.origin == origin && bytes.Equal(s.payload, got.Payload) })
		if index < 0 || origin == self {
			p.violate("%s delivers a coded message that %s did not send it: %.12q", self, origin, got.Payload)
		} else if had[index] {
			p.violate("%s delivers coded message %d twice", self, index)
		}
		had[index], p.holders[index] = true, append(p.holders[index], self)
		p.delivered++
		p.mu.Unlock()
	}
}

// finish has an honest validator of the set propose, and waits until every honest one has it.
func (p *proposals) finish(set []string) {
	honest := slices.DeleteFunc(slices.Clone(set), p.liars.has)
	if len(honest) < 2 {
		return
	}
	index, err := p.send(p.t.Context(), honest[0], true)
	p.check(err, "the last proposal")
	p.await(codedLimit, "the last proposal", func() string {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, name := range honest[1:] {
			if !slices.Contains(p.holders[index], name) {
				return name + " lacks it"
			}
		}
		return ""
	})
}

func (p *proposals) String() string {
	return fmt.Sprintf("%d coded messages, %d deliveries", len(p.sent), p.delivered)
}
