package main

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/protocols/direct"
)

const (
	streamColumn    = "Stream, MB/s"
	roundTripColumn = "Round trip, µs"

	streamWriteSize = 32 << 10
)

// pair is two ends that a contender has connected.
type pair struct {
	w io.Writer
	r io.Reader
	// ask sends messageSize bytes, and waits for them to come back.
	ask func([]byte) error
}

func directRow(t transport) string { return "Foggara, " + t.name }
func bareRow(t transport) string   { return "Bare stream, " + t.name }

var directCase = benchCase{
	name: "direct", title: "Streams and requests", block: engineBlock, contest: true,
	about: func(plan) string {
		return "One stream between two validators in 32 KiB writes, and the median round trip of a small request, beside a ping-pong on an open libp2p stream."
	},
	trials: func(p plan) (trials []trial) {
		for _, t := range transports {
			trials = append(trials, pairTrial(directRow(t), false, t, directPair), pairTrial(bareRow(t), true, t, barePair))
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		for _, t := range transports {
			ratio := func(column string) float64 { return median(directRow(t), column) / median(bareRow(t), column) }
			targets = append(targets,
				atLeast("Stream, "+t.name+": Foggara / bare stream", ratio(streamColumn), 0.7),
				atMost("Request, "+t.name+": Foggara / ping-pong on a bare stream", ratio(roundTripColumn), 1.5))
		}
		return targets
	},
}

func pairTrial(row string, rival bool, t transport, connect func(context.Context, *env, transport) (pair, error)) trial {
	return trial{row: row, rival: rival, run: func(ctx context.Context, e *env) error {
		p, err := connect(ctx, e, t)
		if err != nil {
			return err
		}
		return e.sample(func() error {
			took, err := p.roundTrip(e.Duration / 2)
			if err != nil {
				return err
			}
			e.record(roundTripColumn, float64(took)/float64(time.Microsecond))
			rate, err := p.rate(e.Duration)
			e.record(streamColumn, rate/1e6)
			return err
		})
	}}
}

func (p pair) roundTrip(d time.Duration) (time.Duration, error) {
	var took []time.Duration
	payload := make([]byte, messageSize)
	for end := time.Now().Add(d); len(took) == 0 || time.Now().Before(end); {
		began := time.Now()
		if err := p.ask(payload); err != nil {
			return 0, err
		}
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	return took[len(took)/2], nil
}

// rate counts until the last byte has been read. The last block starts with a 1.
func (p pair) rate(d time.Duration) (bytesPerSecond float64, err error) {
	began, written := time.Now(), make(chan error, 1)
	go func() {
		var err error
		for block := make([]byte, streamWriteSize); err == nil && block[0] == 0; {
			if time.Since(began) >= d {
				block[0] = 1
			}
			_, err = p.w.Write(block)
		}
		written <- err
	}()
	total := 0
	for block := make([]byte, streamWriteSize); block[0] == 0; total += len(block) {
		if _, err := io.ReadFull(p.r, block); err != nil {
			return 0, err
		}
	}
	return float64(total) / time.Since(began).Seconds(), <-written
}

func directPair(ctx context.Context, e *env, t transport) (p pair, err error) {
	c, err := startCluster(ctx, e, t, allToAll(2), nil)
	if err != nil {
		return p, err
	}
	client, server := c.nodes[0].Direct(), c.nodes[1].Direct()
	if err := server.Handle("echo", func(_ context.Context, r direct.Request) ([]byte, error) { return r.Payload, nil }); err != nil {
		return p, err
	}
	p.ask = func(payload []byte) error {
		_, err := client.Request(ctx, c.keys[1], "echo", payload)
		return err
	}
	l, err := server.Listen("sink")
	if err != nil {
		return p, err
	}
	conn, err := client.Dial(ctx, c.keys[1], "sink")
	if err != nil {
		return p, err
	}
	context.AfterFunc(ctx, conn.(*direct.Conn).Reset)
	p.w = conn
	p.r, err = l.Accept()
	return p, err
}

func barePair(ctx context.Context, e *env, t transport) (p pair, err error) {
	hosts, err := newHosts(e, t, 2)
	if err != nil {
		return p, err
	}
	accepted := make(chan network.Stream, 1)
	hosts[1].SetStreamHandler("/bench/sink", func(s network.Stream) { accepted <- s })
	hosts[1].SetStreamHandler("/bench/echo", func(s network.Stream) { _, _ = io.Copy(s, s) })
	if err := connectHosts(ctx, hosts, [][2]int{{0, 1}}); err != nil {
		return p, err
	}
	echo, err := hosts[0].NewStream(ctx, hosts[1].ID(), "/bench/echo")
	if err != nil {
		return p, err
	}
	sink, err := hosts[0].NewStream(ctx, hosts[1].ID(), "/bench/sink")
	if err != nil {
		return p, err
	}
	context.AfterFunc(ctx, func() { _, _ = echo.Reset(), sink.Reset() })
	p.w, p.ask = sink, func(payload []byte) error {
		if _, err := echo.Write(payload); err != nil {
			return err
		}
		_, err := io.ReadFull(echo, payload)
		return err
	}
	// The stream opens with its first write.
	if _, err := sink.Write(nil); err != nil {
		return p, err
	}
	select {
	case p.r = <-accepted:
		return p, nil
	case <-ctx.Done():
		return p, context.Cause(ctx)
	}
}
