package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/shaper"
	"github.com/foggara/foggara/node"
)

const (
	originColumn   = "Origin's CPU, ms/MiB"
	receiverColumn = "Receiver's CPU, ms/MiB"
)

// codingSets are the sizes of the sets whose coding is timed.
var codingSets = []int{10, 30, 100}

func codingRow(validators int) string { return fmt.Sprintf("1 MiB for %d", validators) }

var codingCase = benchCase{
	name: "coding", title: "The cost of coding", block: engineBlock,
	about: func(plan) string {
		return "The process's CPU time to encode and hash, and at worst to hash and decode: the receiver hashes every piece, and has no data piece to use."
	},
	trials: func(plan) (trials []trial) {
		for _, validators := range codingSets {
			run := func(_ context.Context, e *env) error { return timeCoding(e, codeword.Plan(1<<20, validators-1)) }
			trials = append(trials, trial{row: codingRow(validators), run: run})
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		for _, validators := range codingSets {
			row := codingRow(validators)
			targets = append(targets, atMost("Coding "+row+": ms of CPU at a node", max(median(row, originColumn), median(row, receiverColumn)), 10))
		}
		return targets
	},
}

func timeCoding(e *env, shape codeword.Shape) error {
	payload, relays := make([]byte, shape.Size), make([]codeword.Hash, shape.Relays)
	_, _ = rand.Read(payload)
	var word *codeword.Codeword
	encode := func() (err error) {
		word, err = codeword.Encode(shape, payload, relays)
		return err
	}
	decode := func() error {
		pieces := make([][]byte, shape.Total())
		for i, share := range word.Shares {
			for position, piece := range share.Pieces {
				if at := shape.Index(i, position); sha256.Sum256(piece) != (codeword.Hash{}) && at >= shape.Pieces {
					pieces[at] = piece
				}
			}
		}
		whole, err := codeword.Decode(shape, word.Payload.Tree.Root(), pieces, make([]codeword.Hash, shape.Pieces))
		if err == nil && !bytes.Equal(whole.Bytes(), payload) {
			err = errors.New("the payload has changed")
		}
		return err
	}
	perCall := func(column string, f func() error) error {
		err := f() // builds the tables
		began, before, calls := time.Now(), cpuTime(), 0
		for ; err == nil && (calls == 0 || time.Since(began) < e.Duration/2); calls++ {
			err = f()
		}
		e.record(column, milliseconds(cpuTime()-before)/float64(calls))
		return err
	}
	return e.sample(func() error {
		if err := perCall(originColumn, encode); err != nil {
			return err
		}
		return perCall(receiverColumn, decode)
	})
}

var meshCase = benchCase{
	name: "mesh", title: "A large message on the real clock", block: engineBlock,
	about: func(p plan) string {
		r := p.meshRounds(byCoded)
		return fmt.Sprintf("%.3g MiB to %d validators, beside votes. Each has an uplink of %g Mbit/s with a FIFO, and %d ms one way. All share this machine's cores.",
			float64(r.size)/(1<<20), r.honest, codedRate/1e6, codedDelay.Milliseconds())
	},
	trials: func(p plan) (trials []trial) {
		for _, t := range transports {
			for _, by := range []string{byCoded, byDirect} {
				run := func(ctx context.Context, e *env) error { return measureMesh(ctx, e, t, p.meshRounds(by)) }
				trials = append(trials, trial{row: t.name + ": " + by, once: true, run: run})
			}
		}
		return trials
	},
}

func (p plan) meshRounds(by string) rounds {
	if p.Quick {
		return rounds{size: 256 << 10, count: 1, honest: 4, by: by, votes: true}
	}
	return rounds{size: 1 << 20, count: 10, honest: 10, by: by, votes: true, settle: time.Second}
}

// measureMesh joins each pair through a proxy on the uplinks of both. No node
// announces an address, so there is no way round them.
func measureMesh(ctx context.Context, e *env, t transport, r rounds) (err error) {
	uplinks := make([]*shaper.Link, r.honest)
	for i := range uplinks {
		uplinks[i] = shaper.NewLink(scenario{rate: codedRate, delay: codedDelay}.link())
		e.cleanup(uplinks[i].Close)
	}
	r.uploaded = func(i int) int { return uplinks[i].Stats().Delivered }
	r.cluster, err = newCluster(ctx, e, t, allToAll(r.honest), func(_ int, cfg *node.Config) {
		cfg.Libp2p = []libp2p.Option{libp2p.AddrsFactory(func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return nil })}
	})
	if err != nil {
		return err
	}
	edges := r.edges()
	err = parallel(len(edges), func(i int) error {
		from, to := edges[i][0], edges[i][1]
		for _, listening := range r.nodes[to].Host().Network().ListenAddresses() {
			if listening[0].Code() == multiaddr.P_IP4 {
				addr, err := startProxy(e, listening, shaper.Path{Forward: uplinks[from], Back: uplinks[to]})
				if err != nil {
					return err
				}
				return r.nodes[from].Connect(ctx, addr.Encapsulate(multiaddr.StringCast("/p2p/"+r.nodes[to].ID().String())))
			}
		}
		return errors.New("a node does not listen")
	})
	if err == nil {
		err = r.awaitPeerings(ctx)
	}
	if err != nil {
		return err
	}
	e.samples = 1 // the rounds are the samples
	return e.sample(func() error { return r.run(ctx, e) })
}
