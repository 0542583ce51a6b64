package soak

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
)

// lieLimit bounds each exchange that a liar begins beside its node.
const lieLimit = 2 * time.Second

type fields map[string]any

// wire builds a message by its name in the schema, since each protocol keeps its Go types to itself.
func wire(name protoreflect.FullName, f fields) proto.Message {
	m := must(protoregistry.GlobalTypes.FindMessageByName("foggara." + name)).New().Interface()
	return must(m, protojson.Unmarshal(must(json.Marshal(f)), m))
}

// must is for steps that fail only if the soak is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func signAsNode(n *node.Node, data []byte) []byte {
	return must(n.Host().Peerstore().PrivKey(n.ID()).Sign(data))
}

// onEachConn runs an exchange on all of a node's connections at once. What fails is a liar's loss.
func onEachConn(ctx context.Context, n *node.Node, exchange func(context.Context, network.Conn)) {
	ctx, cancel := context.WithTimeout(ctx, lieLimit)
	defer cancel()
	var wg sync.WaitGroup
	for _, conn := range n.Host().Network().Conns() {
		wg.Go(func() { exchange(ctx, conn) })
	}
	wg.Wait()
}

// publishUnchecked writes gossipsub messages to every peer, signed by the node and in
// the name of author. The liar's own router would refuse them, as an honest one must.
func publishUnchecked(ctx context.Context, n *node.Node, author peer.ID, topic string, payloads ...[]byte) {
	rpc := new(pubsubpb.RPC)
	for _, data := range payloads {
		message := &pubsubpb.Message{From: []byte(author), Data: data, Seqno: make([]byte, 8), Topic: &topic}
		message.Signature = signAsNode(n, append([]byte(pubsub.SignPrefix), must(proto.Marshal(message))...))
		rpc.Publish = append(rpc.Publish, message)
	}
	onEachConn(ctx, n, func(ctx context.Context, conn network.Conn) {
		_ = streams.Call(ctx, conn, pubsub.GossipSubID_v12, lieLimit, rpc, func(s *streams.Stream) error {
			err := s.CloseWrite()
			wait.Sleep(ctx, lieLimit/2)
			return err
		})
	})
}
