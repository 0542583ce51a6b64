package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsSubject = "records"

var (
	natsDefault = jetStream("JetStream, default", jetstream.DefaultPersistMode, false)
	natsAsync   = jetStream("JetStream, async persistence", jetstream.AsyncPersistMode, false)
	natsSync    = jetStream("JetStream, sync always", jetstream.DefaultPersistMode, true)
)

// natsChain is a stream, its mirror and that mirror's mirror, on three servers
// joined as leaf nodes, each with its own JetStream domain and file storage.
type natsChain struct {
	writer jetstream.JetStream
	leaf   jetstream.Stream
}

func jetStream(name string, mode jetstream.PersistModeType, syncAlways bool) logContender {
	start := func(ctx context.Context, e *env) (chain, error) {
		var c natsChain
		var above *server.Options
		for _, hop := range []string{"writer", "relay", "leaf"} {
			opts := &server.Options{
				ServerName: hop, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
				JetStream: true, JetStreamDomain: hop, StoreDir: filepath.Join(e.dir, hop), SyncAlways: syncAlways,
				LeafNode: server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT},
			}
			stream := jetstream.StreamConfig{Name: hop, Storage: jetstream.FileStorage, PersistMode: mode}
			if above == nil {
				stream.Subjects = []string{natsSubject}
			} else {
				// Start wrote the port that it drew into the options.
				remote := &url.URL{Scheme: "nats-leaf", Host: fmt.Sprintf("127.0.0.1:%d", above.LeafNode.Port)}
				opts.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: []*url.URL{remote}}}
				stream.Mirror = &jetstream.StreamSource{Name: above.ServerName, Domain: above.JetStreamDomain}
			}
			js, err := startNATS(e, opts)
			if err != nil {
				return nil, err
			}
			if above == nil {
				c.writer = js
			} else if err := awaitDomain(ctx, js.Conn(), above.JetStreamDomain); err != nil {
				return nil, err
			}
			if c.leaf, err = js.CreateStream(ctx, stream); err != nil {
				return nil, err
			}
			above = opts
		}
		return c, nil
	}
	return logContender{name: name, rival: true, start: start}
}

func startNATS(e *env, opts *server.Options) (jetstream.JetStream, error) {
	s, err := server.NewServer(opts)
	if err != nil {
		return nil, err
	}
	s.Start()
	e.cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(stallTimeout) {
		return nil, errors.New("the NATS server did not start")
	}
	// In-process like Foggara's callers, so only the hops between servers cross a socket.
	nc, err := nats.Connect(s.ClientURL(), nats.InProcessServer(s))
	if err != nil {
		return nil, err
	}
	e.cleanup(nc.Close)
	return jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(4*e.batch),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { e.fail(err) }))
}

// awaitDomain spares a new mirror the long retry that follows a first failure.
func awaitDomain(ctx context.Context, nc *nats.Conn, domain string) error {
	return await(ctx, "the leaf connection", func() bool {
		_, err := nc.Request("$JS."+domain+".API.INFO", nil, time.Second)
		return err == nil
	})
}

func (c natsChain) append(_ context.Context, records [][]byte) error {
	for _, r := range records {
		if _, err := c.writer.PublishAsync(natsSubject, bytes.Clone(r), jetstream.WithStallWait(stallTimeout)); err != nil {
			return err
		}
	}
	return nil
}

func (c natsChain) stored(ctx context.Context, n uint64) error {
	return await(ctx, "the last mirror", func() bool {
		info, err := c.leaf.Info(ctx)
		return err == nil && info.State.LastSeq >= n
	})
}

func (c natsChain) read(ctx context.Context, start uint64) (func() ([]byte, error), func(), error) {
	consumer, err := c.leaf.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: start})
	if err != nil {
		return nil, nil, err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(ctx, messages.Stop)
	return func() ([]byte, error) {
		m, err := messages.Next()
		if err != nil {
			return nil, err
		}
		return m.Data(), nil
	}, messages.Stop, nil
}
