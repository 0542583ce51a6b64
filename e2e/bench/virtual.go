package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"

	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/virtual"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

// childVariable holds the spreading that a child process is to measure.
const childVariable = "FOGGARA_BENCH_CHILD"

// inChild measures in a process of its own, since only a new one can enter virtual time.
func (s spreading) inChild(ctx context.Context, e *env) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	job, _ := json.Marshal(s)
	child := exec.CommandContext(ctx, self)
	// A simulation runs one packet at a time, and a second processor only adds wake-ups.
	child.Env = append(os.Environ(), childVariable+"="+string(job), "GOMAXPROCS=1")
	var complaint bytes.Buffer
	child.Stderr = &complaint
	out, err := child.Output()
	if err != nil {
		return fmt.Errorf("%w: %.2000s", err, bytes.TrimSpace(complaint.Bytes()))
	}
	return json.Unmarshal(out, &e.recorded.Figures)
}

// serveAsChild returns unless this process was started by inChild.
func serveAsChild() {
	var s spreading
	if json.Unmarshal([]byte(os.Getenv(childVariable)), &s) != nil {
		return
	}
	virtual.Main(func() {
		e := &env{at: cell{Case: codedCase.name, Row: s.row()}, fail: func(err error) {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}}
		if err := s.measure(context.Background(), e); err != nil {
			e.fail(err)
		}
		_ = json.NewEncoder(os.Stdout).Encode(e.recorded.Figures)
	})
}

// measure leaves its network running, since the process ends.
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
	if err := net.Start(ctx); err != nil {
		return err
	}
	c := &cluster{topology: allToAll(s.Validators)}
	for _, m := range net.Members() {
		c.nodes, c.keys = append(c.nodes, m.Node()), append(c.keys, m.Key())
	}
	if err := c.awaitPeerings(ctx); err != nil {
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
