package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/node"
)

const (
	messageColumn  = "One message, ms"
	addedColumn    = "Added, ms"
	messagesColumn = "Messages/s"
)

var sidecarCase = benchCase{
	name: "sidecar", title: "The sidecar API",
	about: func(plan) string {
		return "Two validators on TCP. The sidecar row crosses the control socket at both ends, with the streaming gRPC calls."
	},
	trials: func(plan) []trial {
		return []trial{
			{row: "Library", run: func(ctx context.Context, e *env) error { return measurePair(ctx, e, foggara(tcpTransport), nil) }},
			{row: "Sidecar", run: func(ctx context.Context, e *env) error {
				library, err := startTraffic(ctx, e, foggara(tcpTransport), star(1))
				if err != nil {
					return err
				}
				return measurePair(ctx, e, contender{window: fullWindow, start: startSidecar}, library)
			}},
		}
	},
}

// measurePair samples c between two nodes, and its latency above that of base if there is one.
func measurePair(ctx context.Context, e *env, c contender, base *traffic) error {
	tr, err := startTraffic(ctx, e, c, star(1))
	if err != nil {
		return err
	}
	return e.sample(func() error {
		ms, err := tr.latency(ctx, e.Duration/4)
		if err != nil {
			return err
		}
		e.record(messageColumn, ms)
		if base != nil {
			baseMS, err := base.latency(ctx, e.Duration/4)
			if err != nil {
				return err
			}
			e.record(addedColumn, ms-baseMS)
		}
		rate, err := tr.throughput(ctx, e.Duration)
		e.record(messagesColumn, rate)
		return err
	})
}

func startSidecar(ctx context.Context, e *env, topo topology, deliver deliverFunc) (sendFunc, error) {
	_, err := startCluster(ctx, e, tcpTransport, topo, func(i int, cfg *node.Config) { cfg.Home, cfg.Control = e.home(i), true })
	if err != nil {
		return nil, err
	}
	if err := receiveBySidecar(ctx, e, sidecarClient(e, 1), deliver); err != nil {
		return nil, err
	}
	return sendBySidecar(ctx, e, sidecarClient(e, 0)), nil
}

func sidecarClient(e *env, i int) foggarav1connect.MessagesServiceClient {
	transport := &http.Transport{
		Protocols:   new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx, e.home(i)) },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	e.cleanup(transport.CloseIdleConnections)
	// Left alone, this client would ask for gzip, which other gRPC clients do not.
	return foggarav1connect.NewMessagesServiceClient(&http.Client{Transport: transport}, "http://foggara",
		connect.WithGRPC(), connect.WithAcceptCompression("gzip", nil, nil))
}

func receiveBySidecar(ctx context.Context, e *env, client foggarav1connect.MessagesServiceClient, deliver deliverFunc) error {
	stream := client.ReceiveStream(ctx)
	// The window of the traffic bounds what can arrive, so credit is given once.
	if err := stream.Send(&foggarav1.ReceiveStreamRequest{Credit: 1 << 40}); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
	e.spawn(func() error {
		for {
			res, err := stream.Receive()
			if err != nil {
				return err
			}
			for _, m := range res.GetMessages() {
				deliver(1, m.GetPayload())
			}
		}
	})
	return nil
}

// sendBySidecar puts whatever is waiting into one request, as an engine's client would.
func sendBySidecar(ctx context.Context, e *env, client foggarav1connect.MessagesServiceClient) sendFunc {
	stream := client.BroadcastStream(ctx)
	waiting := make(chan *foggarav1.OutgoingMessage, fullWindow)
	e.spawn(func() error {
		defer func() { _ = stream.CloseRequest() }()
		// The first request opens the call, and the ones after it have messages.
		var req foggarav1.BroadcastRequest
		for {
			if err := stream.Send(&req); err != nil {
				return err
			}
			select {
			case m := <-waiting:
				req.Messages = append(req.Messages[:0], m)
			case <-ctx.Done():
				return nil
			}
			for range len(waiting) {
				req.Messages = append(req.Messages, <-waiting)
			}
		}
	})
	e.spawn(func() error {
		for {
			res, err := stream.Receive()
			if err != nil {
				return err
			}
			if res.GetFailed() > 0 {
				return fmt.Errorf("the daemon could not queue %d messages", res.GetFailed())
			}
		}
	})
	return func(_ int, payload []byte) error {
		waiting <- &foggarav1.OutgoingMessage{Payload: bytes.Clone(payload)}
		return nil
	}
}
