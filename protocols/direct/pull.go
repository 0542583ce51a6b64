package direct

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

// A flow stream goes one way. For another beside a libp2p stream, the side that
// will write offers a token, and the side that will read pulls it.

// offers holds the tokens that may be pulled. The zero value is empty.
type offers struct {
	mu   sync.Mutex
	open map[offerID]chan network.Stream
}

type offerID struct {
	to    peer.ID
	token uint64
}

// offer is one token. Its owner withdraws it when done.
type offer struct {
	offerID
	offers *offers
	pulled chan network.Stream
}

func (o *offers) add(to peer.ID) offer {
	added := offer{offerID{to, rand.Uint64()}, o, make(chan network.Stream, 1)}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.open == nil {
		o.open = map[offerID]chan network.Stream{}
	}
	o.open[added.offerID] = added.pulled
	return added
}

func (o *offers) answerPull(_ context.Context, stream *streams.Stream, hello *pb.Pull) error {
	id := offerID{stream.Conn().RemotePeer(), hello.Token}
	o.mu.Lock()
	defer o.mu.Unlock()
	pulled := o.open[id]
	if pulled == nil {
		return errors.New("no such token")
	}
	delete(o.open, id)
	pulled <- stream.Detach()
	return nil
}

// start waits for the pull, and gives its stream to w.
func (o offer) start(ctx context.Context, w *flow.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	select {
	case stream := <-o.pulled:
		_ = stream.SetDeadline(time.Now().Add(stepTimeout))
		defer streams.Bind(ctx, stream)()
		return w.Start(stream)
	case <-ctx.Done():
		return errors.New("the peer did not ask for the data")
	}
}

func (o offer) withdraw() {
	o.offers.mu.Lock()
	delete(o.offers.open, o.offerID)
	o.offers.mu.Unlock()
	if len(o.pulled) > 0 {
		_ = (<-o.pulled).Reset()
	}
}

// pull opens the stream on which the peer writes what it offered as token.
func pull(ctx context.Context, conn network.Conn, token uint64) (network.Stream, error) {
	stream, err := streams.Open(ctx, conn, pullProtocol, stepTimeout, &pb.Pull{Token: token})
	if err != nil {
		return nil, err
	}
	return stream.Detach(), nil
}
