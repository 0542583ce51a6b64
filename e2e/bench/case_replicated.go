package main

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
)

const (
	replicatedRow  = "Foggara, TCP, one replica"
	natsClusterRow = "JetStream, three replicas, sync always"
	ackedColumn    = "Records/s acknowledged"
)

var replicatedCase = benchCase{
	name: "replicated", title: "Replicated appends", block: engineBlock, contest: true,
	about: func(plan) string {
		return "Three nodes keep a log. An append is acknowledged once it is synced on the writer and on one of the other two."
	},
	trials: func(plan) []trial {
		return []trial{
			{row: replicatedRow, run: measureReplicated(startReplicatedLog)},
			{row: natsClusterRow, rival: true, run: measureReplicated(startNATSCluster)},
		}
	},
	targets: func(_ plan, median lookup) []verdict {
		return []verdict{
			atLeast("Replicated rate: Foggara / JetStream", median(replicatedRow, ackedColumn)/median(natsClusterRow, ackedColumn), 10),
			atMost("One replicated record: Foggara / JetStream", median(replicatedRow, recordColumn)/median(natsClusterRow, recordColumn), 1),
		}
	},
}

// measureReplicated takes a chain whose stored waits for the acknowledgements.
func measureReplicated(start func(context.Context, *env) (chain, error)) func(context.Context, *env) error {
	return func(ctx context.Context, e *env) error {
		ch, err := start(ctx, e)
		if err != nil {
			return err
		}
		l := logTraffic{chain: ch, records: newRecords(e.batch)}
		one := func() (time.Duration, error) {
			began := time.Now()
			err := l.write(ctx, 1)
			if err == nil {
				err = l.stored(ctx, l.last)
			}
			return time.Since(began), err
		}
		if _, err := medianLatency(0, one); err != nil {
			return err
		}
		err = e.sample(func() error {
			ms, err := medianLatency(e.Duration/2, one)
			if err != nil {
				return err
			}
			rate, err := l.throughput(ctx, e.Duration)
			e.record(ackedColumn, rate)
			e.record(recordColumn, ms)
			return err
		})
		if err != nil {
			return err
		}
		return l.verify(ctx, 1)
	}
}

// replicatedLog keeps as many records unacknowledged as JetStream's client does.
type replicatedLog struct {
	foggaraChain
	ahead uint64
}

func startReplicatedLog(ctx context.Context, e *env) (chain, error) {
	// The followers are validators, and so count as replicas.
	c, err := startCluster(ctx, e, tcpTransport, star(2), func(i int, cfg *node.Config) { cfg.Home = e.home(i) })
	if err != nil {
		return nil, err
	}
	l := replicatedLog{ahead: uint64(3 * e.batch)}
	l.writer, err = c.openLog(0, -1)
	for i := 1; i < 3 && err == nil; i++ {
		l.leaf, err = c.openLog(i, 0)
	}
	if err != nil {
		return nil, err
	}
	return l, await(ctx, "both followers", func() bool { return len(l.writer.Status().Slots) == 2 })
}

func (l replicatedLog) append(ctx context.Context, records [][]byte) error {
	b, err := l.writer.Append(ctx, records...)
	if err != nil || b.LSN <= l.ahead {
		return err
	}
	return l.stored(ctx, b.LSN-l.ahead)
}

func (l replicatedLog) stored(ctx context.Context, n uint64) error {
	_, err := l.writer.WaitReplicas(ctx, cascade.Bookmark{Term: 1, LSN: n}, 1)
	return err
}

// natsCluster is one stream on three clustered servers, with its client at the stream's leader.
type natsCluster struct{ natsChain }

func startNATSCluster(ctx context.Context, e *env) (chain, error) {
	// A clustered server wants its routes before it starts, so the ports are drawn first.
	var ports []int
	var routes string
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		ports, routes = append(ports, l.Addr().(*net.TCPAddr).Port), routes+",nats://"+l.Addr().String()
		if err := l.Close(); err != nil {
			return nil, err
		}
	}
	clients := make([]jetstream.JetStream, len(ports))
	for i, port := range ports {
		name := fmt.Sprint("server", i)
		var err error
		clients[i], err = startNATS(e, &server.Options{
			ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
			JetStream: true, StoreDir: filepath.Join(e.dir, name), SyncAlways: true,
			Cluster: server.ClusterOpts{Name: "bench", Host: "127.0.0.1", Port: port}, Routes: server.RoutesFromStr(routes[1:]),
		})
		if err != nil {
			return nil, err
		}
	}
	var c natsCluster
	err := await(ctx, "the stream to have a leader", func() bool {
		try, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		stream, err := clients[0].CreateStream(try, jetstream.StreamConfig{Name: "log", Subjects: []string{natsSubject}, Storage: jetstream.FileStorage, Replicas: 3})
		for i := 0; err == nil && i < len(clients); i++ {
			if cluster := stream.CachedInfo().Cluster; cluster != nil && cluster.Leader == fmt.Sprint("server", i) {
				c.writer, c.leaf = clients[i], stream
			}
		}
		return c.writer != nil
	})
	return c, err
}

func (c natsCluster) stored(ctx context.Context, _ uint64) error {
	select {
	case <-c.writer.PublishAsyncComplete():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
