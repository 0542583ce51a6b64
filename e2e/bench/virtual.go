package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

func (s spreading) measure(ctx context.Context, e *env) error {
	names, honest := testnet.Names(s.Validators, 0), s.Validators-s.Faulty
	faulty, tamperer := map[string]bool{}, tamper.New()
	for _, name := range names[honest:] {
		faulty[name] = true
	}
	net, err := testnet.New(testnet.Config{
		Validators: s.Validators, Bandwidth: codedRate, Link: testnet.Link{Latency: codedDelay, Loss: s.Loss},
		Configure: func(name string, cfg *node.Config) {
			cfg.NoDHT, cfg.Network.Logs = true, nil
			if faulty[name] {
				cfg.Libp2p = append(cfg.Libp2p, tamperer.Option())
			}
		},
	})
	if err != nil {
		return err
	}
	if s.Spread {
		spreadDelays(net, names)
	}
	c, err := startTestnet(ctx, net)
	if err != nil {
		return err
	}
	tamperer.Set(tamper.Fault{Drop: s.Fault == silent, Corrupt: s.Fault == garbage})
	r := rounds{cluster: c, size: s.Size, count: s.Rounds, honest: honest, by: s.By, votes: s.Votes, settle: 6 * time.Second}
	r.uploaded = func(i int) int { return int(net.Member(names[i]).Traffic().SentBytes) }
	return r.run(ctx, e)
}

func spreadDelays(net *testnet.Net, names []string) {
	random := rand.New(rand.NewPCG(1, 2))
	for i, a := range names {
		for _, b := range names[:i] {
			link := testnet.Link{Latency: nearDelay + time.Duration(random.Int64N(int64(farDelay-nearDelay)))}
			_, _ = net.SetLink(a, b, link), net.SetLink(b, a, link) // the names are its own
		}
	}
}

func startTestnet(ctx context.Context, net *testnet.Net) (*cluster, error) {
	if err := net.Start(ctx); err != nil {
		return nil, err
	}
	c := &cluster{topology: allToAll(len(net.Members()))}
	for _, m := range net.Members() {
		c.nodes, c.keys = append(c.nodes, m.Node()), append(c.keys, m.Key())
	}
	return c, c.awaitPeerings(ctx)
}
