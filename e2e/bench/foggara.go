package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
)

// connectAttempts lets set-up outlast a pause of a busy machine.
const connectAttempts = 3

// cluster is Foggara nodes with default settings, but for discovery, which is off.
type cluster struct {
	topology
	nodes []*node.Node
	keys  []peerstore.Key
	// allocate gives each payload memory of its own, in place of a reused buffer. For both lanes, that is plain Receive.
	allocate bool
	// channels, if set, has for each node the channel that takes the place of the lanes.
	channels []*broadcast.Channel
}

// newCluster starts the nodes, unconnected. A node's validator set is itself and
// those it is connected to in topo. configure may be nil.
func newCluster(ctx context.Context, e *env, t transport, topo topology, configure func(i int, cfg *node.Config)) (*cluster, error) {
	c := &cluster{topology: topo, nodes: make([]*node.Node, topo.nodes)}
	var signers []*peerstore.PrivateKey
	var set []peerstore.Validator
	for range topo.nodes {
		signer, err := peerstore.GenerateKey(peerstore.Ed25519)
		if err != nil {
			return nil, err
		}
		signers, c.keys, set = append(signers, signer), append(c.keys, signer.Key()), append(set, peerstore.Validator{Key: signer.Key()})
	}
	closeAllLater(e, c.nodes)
	return c, parallel(topo.nodes, func(i int) (err error) {
		cfg := node.Config{
			Network: &node.Network{Name: "bench", Validators: set}, Signer: signers[i],
			Listen: []multiaddr.Multiaddr{t.listen}, NoDHT: true,
		}
		if i >= topo.senders {
			cfg.Network.Validators = append(slices.Clone(set[:topo.senders]), set[i])
		}
		if configure != nil {
			configure(i, &cfg)
		}
		c.nodes[i], err = node.New(ctx, cfg)
		return err
	})
}

// startCluster is newCluster and connect.
func startCluster(ctx context.Context, e *env, t transport, topo topology, configure func(int, *node.Config)) (*cluster, error) {
	c, err := newCluster(ctx, e, t, topo, configure)
	if err != nil {
		return nil, err
	}
	return c, c.connect(ctx)
}

func (e *env) home(i int) string { return filepath.Join(e.dir, fmt.Sprint("node", i)) }

// connect waits for all the peerings. It brings the nodes in one after another:
// all at once, their handshakes could time out on the few cores that they share.
func (c *cluster) connect(ctx context.Context) error {
	edges := c.edges()
	err := parallel(len(edges), func(i int) error {
		addrs := c.nodes[edges[i][1]].Addrs()
		if len(addrs) != 1 {
			return fmt.Errorf("a node announces %v, want one address", addrs)
		}
		var err error
		for range connectAttempts {
			if err = c.nodes[edges[i][0]].Connect(ctx, addrs[0]); err == nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.awaitPeerings(ctx)
}

func (c *cluster) awaitPeerings(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*stallTimeout)
	defer cancel()
	for _, n := range c.nodes {
		if err := n.Broadcaster().WaitReachable(ctx, -1); err != nil {
			return fmt.Errorf("peerings are missing (%s): %w", c.missing(), err)
		}
	}
	return nil
}

// missing describes the validators that are not reachable, over all nodes.
func (c *cluster) missing() string {
	count, example := 0, broadcast.Status{}
	for _, n := range c.nodes {
		for _, v := range n.Broadcaster().Validators() {
			if v.State != broadcast.Self && v.State != broadcast.Reachable {
				count, example = count+1, v
			}
		}
	}
	return fmt.Sprintf("%d ends, one of them %s: %s", count, example.State, example.Reason)
}

// receive hands one node's messages to handle until the trial ends.
func (c *cluster) receive(ctx context.Context, e *env, to int, handle func(broadcast.Received), lanes ...broadcast.Lane) error {
	if c.allocate && len(lanes) == 0 {
		e.spawn(func() error {
			for b := c.nodes[to].Broadcaster(); ; {
				m, err := b.Receive(ctx)
				if err != nil {
					return err
				}
				handle(m)
			}
		})
		return nil
	}
	consume := func() (*broadcast.Consumer, error) { return c.nodes[to].Broadcaster().Consume(lanes...) }
	if c.channels != nil {
		consume = c.channels[to].Consume
	}
	consumer, err := consume()
	if err != nil {
		return err
	}
	var buf []byte
	if !c.allocate {
		buf = make([]byte, 64*messageSize)
	}
	e.spawn(func() error {
		defer consumer.Close()
		batch := make([]broadcast.Received, 64)
		for {
			n, err := consumer.ReceiveInto(ctx, batch, buf)
			if err != nil {
				return err
			}
			for _, m := range batch[:n] {
				handle(m)
			}
			clear(batch[:n])
		}
	})
	return nil
}

// broadcast fails unless msg was queued for every target.
func (c *cluster) broadcast(ctx context.Context, from int, msg broadcast.Message, targets []peerstore.Key) error {
	b := c.nodes[from].Broadcaster()
	on, res, err := b.Lane(msg.Lane), broadcast.Result{}, error(nil)
	if c.channels == nil {
		res, err = b.BroadcastToValidators(ctx, msg, targets)
	} else {
		on = c.channels[from]
		res, err = on.Broadcast(ctx, msg.Payload, targets)
	}
	if err == nil && res.Delivered != len(targets) {
		err = fmt.Errorf("a broadcast to %d failed for %d and skipped %d; drops: %v", len(targets), res.Failed, res.Skipped, on.Stats().Drops)
	}
	return err
}

// carry makes the cluster carry a contender's traffic on the urgent lane.
func (c *cluster) carry(ctx context.Context, e *env, deliver deliverFunc) (sendFunc, error) {
	for i := range c.nodes {
		if err := c.receive(ctx, e, i, func(m broadcast.Received) { deliver(i, m.Payload) }); err != nil {
			return nil, err
		}
	}
	others := make([][]peerstore.Key, c.senders)
	for i := range others {
		others[i] = slices.Delete(slices.Clone(c.keys), i, i+1)
	}
	return func(from int, payload []byte) error {
		return c.broadcast(ctx, from, broadcast.Message{Payload: payload}, others[from])
	}, nil
}

func foggara(t transport) contender { return foggaraReceiving(t, "", false) }

// foggaraPlain calls Receive for each message.
func foggaraPlain(t transport) contender { return foggaraReceiving(t, ", plain Receive", true) }

func foggaraReceiving(t transport, variant string, allocate bool) contender {
	start := func(ctx context.Context, e *env, topo topology, deliver deliverFunc) (sendFunc, error) {
		c, err := startCluster(ctx, e, t, topo, nil)
		if err != nil {
			return nil, err
		}
		c.allocate = allocate
		return c.carry(ctx, e, deliver)
	}
	return contender{name: "Foggara, " + t.name + variant, window: fullWindow, start: start}
}

// openLog opens, on node i, the log that the first node writes. A follower is pinned to feeder.
func (c *cluster) openLog(i, feeder int) (*cascade.Log, error) {
	cfg := cascade.LogConfig{Name: "records", Writers: []peer.ID{c.nodes[0].ID()}}
	if i != 0 {
		cfg.From = c.nodes[feeder].Addrs()[0]
	}
	return c.nodes[i].Logs().Open(cfg)
}

// foggaraChain is the two ends of a chain; a relay may stand between them.
type foggaraChain struct {
	writer, leaf *cascade.Log
}

func foggaraLog(t transport) logContender {
	start := func(ctx context.Context, e *env) (chain, error) {
		c, err := newCluster(ctx, e, t, topology{nodes: 3}, func(i int, cfg *node.Config) { cfg.Home = e.home(i) })
		if err != nil {
			return nil, err
		}
		var logs [3]*cascade.Log
		for i := range logs {
			if logs[i], err = c.openLog(i, i-1); err != nil {
				return nil, err
			}
		}
		err = await(ctx, "the leaf to follow through the relay", func() bool { return len(logs[2].Status().Path) == 2 })
		return foggaraChain{writer: logs[0], leaf: logs[2]}, err
	}
	return logContender{name: foggara(t).name, start: start}
}

func (c foggaraChain) append(ctx context.Context, records [][]byte) error {
	_, err := c.writer.Append(ctx, records...)
	return err
}

func (c foggaraChain) stored(ctx context.Context, n uint64) error {
	return c.leaf.Wait(ctx, cascade.Bookmark{Term: c.writer.Status().Term, LSN: n})
}

func (c foggaraChain) read(ctx context.Context, start uint64) (func() ([]byte, error), func(), error) {
	next, stop := iter.Pull2(c.leaf.Tail(ctx, start))
	return func() ([]byte, error) {
		r, err, ok := next()
		if !ok {
			return nil, errors.New("the tail of the log ended")
		}
		return r.Payload, err
	}, stop, nil
}
