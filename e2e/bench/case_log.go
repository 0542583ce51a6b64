package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"
)

const (
	recordsColumn = "Records/s at the leaf"
	recordColumn  = "One record, ms"
)

// chain is a log on a writer, a relay and a leaf. Records are numbered from 1.
type chain interface {
	// append hands records to the writer in order. It may return before they are stored.
	append(ctx context.Context, records [][]byte) error
	// stored waits until the leaf has stored record n.
	stored(ctx context.Context, n uint64) error
	// read returns a function that gives the leaf's records from start on, waiting for each, until stop.
	read(ctx context.Context, start uint64) (next func() ([]byte, error), stop func(), err error)
}

type logContender struct {
	name  string
	rival bool
	start func(context.Context, *env) (chain, error)
}

var logCase = benchCase{
	name: "log", title: "A log through three nodes", contest: true,
	about: func(plan) string {
		return "Records go from a writer through a relay to a leaf. Foggara syncs to disk at every hop."
	},
	trials: func(plan) (trials []trial) {
		for _, c := range []logContender{foggaraLog(tcpTransport), foggaraLog(quicTransport), barePipeline, natsDefault, natsAsync, natsSync} {
			trials = append(trials, trial{row: c.name, rival: c.rival, run: c.measure})
		}
		return trials
	},
	targets: func(_ plan, median lookup) []verdict {
		ours := foggaraLog(tcpTransport).name
		return []verdict{
			atLeast("Log rate, TCP: Foggara / default JetStream", median(ours, recordsColumn)/median(natsDefault.name, recordsColumn), 7),
			atMost("One record, TCP: Foggara / JetStream with sync always", median(ours, recordColumn)/median(natsSync.name, recordColumn), 1),
		}
	},
}

func (c logContender) measure(ctx context.Context, e *env) error {
	ch, err := c.start(ctx, e)
	if err != nil {
		return err
	}
	l := logTraffic{chain: ch, records: newRecords(e.batch)}
	// The first records also wait for the chain to attach.
	if _, err := l.latency(ctx, 0); err != nil {
		return err
	}
	first := l.last + 1
	err = e.sample(func() error {
		ms, err := l.latency(ctx, e.Duration/2)
		if err != nil {
			return err
		}
		rate, err := l.throughput(ctx, e.Duration)
		e.record(recordsColumn, rate)
		e.record(recordColumn, ms)
		return err
	})
	if err != nil {
		return err
	}
	return l.verify(ctx, first)
}

// newRecords returns n records that do not compress. Number them before each use.
func newRecords(n int) [][]byte {
	records := make([][]byte, n)
	for i := range records {
		records[i] = make([]byte, messageSize)
		_, _ = rand.Read(records[i])
	}
	return records
}

// numberRecords stamps records with the numbers after last, and returns the new last.
func numberRecords(records [][]byte, last uint64) uint64 {
	for _, r := range records {
		last++
		binary.LittleEndian.PutUint64(r, last)
	}
	return last
}

func expectRecord(next func() ([]byte, error), n uint64) error {
	r, err := next()
	if err == nil && (len(r) != messageSize || binary.LittleEndian.Uint64(r) != n) {
		err = fmt.Errorf("the follower holds something else in place of record %d", n)
	}
	return err
}

type logTraffic struct {
	chain
	records [][]byte
	last    uint64
}

func (l *logTraffic) write(ctx context.Context, n int) error {
	l.last = numberRecords(l.records[:n], l.last)
	return l.append(ctx, l.records[:n])
}

// latency is the median milliseconds from an append until a reader at the leaf has the record.
func (l *logTraffic) latency(ctx context.Context, d time.Duration) (float64, error) {
	next, stop, err := l.read(ctx, l.last+1)
	if err != nil {
		return 0, err
	}
	defer stop()
	return medianLatency(d, func() (time.Duration, error) {
		start := time.Now()
		err := l.write(ctx, 1)
		if err == nil {
			err = expectRecord(next, l.last)
		}
		return time.Since(start), err
	})
}

// throughput appends for d and stops the clock when the leaf has stored the last
// record. Nobody reads meanwhile, since a JetStream consumer costs more than a Foggara reader.
func (l *logTraffic) throughput(ctx context.Context, d time.Duration) (float64, error) {
	start, first := time.Now(), l.last
	for time.Since(start) < d {
		if err := l.write(ctx, len(l.records)); err != nil {
			return 0, err
		}
	}
	err := l.stored(ctx, l.last)
	return float64(l.last-first) / time.Since(start).Seconds(), err
}

func (l *logTraffic) verify(ctx context.Context, first uint64) error {
	next, stop, err := l.read(ctx, first)
	if err != nil {
		return err
	}
	defer stop()
	for n := first; n <= l.last && err == nil; n++ {
		err = expectRecord(next, n)
	}
	return err
}
