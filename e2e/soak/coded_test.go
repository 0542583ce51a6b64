package soak

import (
	"bytes"
	"context"
	"errors"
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

	mu      sync.Mutex
	sent    []proposal
	holders map[int][]string // by index in sent
}

type proposal struct {
	origin  string
	payload []byte
}

func startProposals(s *soak) *proposals {
	p := &proposals{soak: s, holders: map[int][]string{}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		if self.Key().IsZero() {
			return
		}
		defer func() {
			if n.Coded().Stats().Drops.Miscoded > 0 && !s.has(withMiscoding) {
				s.violate("%s stored a false piece, since a true codeword did not decode", self.Name())
			}
		}()
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { p.receive(ctx, self.Name(), n) })
		// Most are small enough to go as copies, which costs the soak less.
		for rng := s.rand("coded " + self.Name()); wait.Sleep(ctx, between(rng, 0, 20*time.Second)) && s.busy.Err() == nil; {
			if s.lies(self.Name()) && s.has(withMiscoding) {
				p.sendMiscoded(ctx, self, n, []*testnet.Member{nil, s.net.Members()[0]}[rng.IntN(2)])
			} else if _, err := p.send(ctx, self.Name(), n, rng.IntN(8) == 0); !errors.Is(err, coded.ErrNoBinding) && ctx.Err() == nil {
				s.check(err, self.Name()+" proposes")
			}
		}
	})
	return p
}

// add enters a new payload of at least size bytes.
func (p *proposals) add(origin string, size int) (index int, data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	index = len(p.sent)
	data = payload(uint64(index + 1))
	data = bytes.Repeat(data, 1+size/len(data))
	p.sent = append(p.sent, proposal{origin, data})
	return index, data
}

func (p *proposals) send(ctx context.Context, origin string, n *node.Node, large bool) (index int, err error) {
	size := 0
	if large {
		size = 512 << 10 / max(2, len(n.Broadcaster().Targets())-2) // the least that is sent as shares
	}
	index, data := p.add(origin, size)
	result, err := n.Coded().Broadcast(ctx, data)
	if result.Relays > 0 {
		p.did("coded-as-shares")
	}
	return index, err
}

func (p *proposals) sendMiscoded(ctx context.Context, self *testnet.Member, n *node.Node, favoured *testnet.Member) (index int) {
	index, data := p.add(self.Name(), 1<<10)
	p.miscode(ctx, self, n, index+1, data, favoured)
	p.did(withMiscoding)
	return index
}

func (p *proposals) receive(ctx context.Context, self string, n *node.Node) {
	had := map[int]bool{} // in this life
	for {
		got, err := n.Coded().Receive(ctx)
		if ctx.Err() != nil || !p.check(err, self+" receives coded messages") {
			return
		}
		origin := p.nameOfKey(got.From)
		if p.lies(origin) && bytes.Equal(got.Payload, junk) {
			continue
		}
		p.mu.Lock()
		index := slices.IndexFunc(p.sent, func(s proposal) bool { return s.origin == origin && bytes.Equal(s.payload, got.Payload) })
		if index < 0 || origin == self {
			p.violate("%s delivers a coded message that %s did not send it: %.12q", self, origin, got.Payload)
		} else if had[index] {
			p.violate("%s delivers coded message %d twice", self, index)
		}
		had[index], p.holders[index] = true, append(p.holders[index], self)
		p.mu.Unlock()
	}
}

// finish has an honest validator propose, and waits until every honest one has it. If a
// liar gives its payload to one of them, all must get that too, though its shares are wrong.
func (p *proposals) finish(honest []string) {
	index, err := p.send(p.t.Context(), honest[0], p.net.Node(honest[0]), true)
	p.check(err, "the last proposal")
	p.await(codedLimit, "the last proposal", func() string { return p.lacking(index, honest[1:]) })
	p.did(withCoded)
	for _, name := range p.liars {
		liar := p.net.Member(name)
		if !p.has(withMiscoding) || liar.Key().IsZero() {
			continue
		}
		p.replayFirst(liar)
		index := p.sendMiscoded(p.t.Context(), liar, liar.Node(), p.net.Member(honest[0]))
		if p.lacking(index, honest[:1]) == "" && p.knownToAll(liar, honest) {
			p.await(codedLimit, "the miscoded proposal", func() string { return p.lacking(index, honest) })
			p.did("miscoded-delivered")
		}
	}
}

// replayFirst has a liar send its first message again, which v0 may have delivered and since forgotten.
func (p *proposals) replayFirst(liar *testnet.Member) {
	p.mu.Lock()
	sent := slices.Clone(p.sent)
	p.mu.Unlock()
	if index := slices.IndexFunc(sent, func(s proposal) bool { return s.origin == liar.Name() }); index >= 0 {
		p.miscode(p.t.Context(), liar, liar.Node(), index+1, sent[index].payload, p.net.Members()[0])
	}
}

func (p *proposals) knownToAll(origin *testnet.Member, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		entry, _ := p.net.Node(name).Identity().View().Lookup(origin.Key())
		return !entry.Claimed || entry.Leaving
	})
}

func (p *proposals) lacking(index int, names []string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range names {
		if !slices.Contains(p.holders[index], name) {
			return name + " lacks it"
		}
	}
	return ""
}
