package membership

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// offerNews offers n what it wants and has not been offered.
func (s *Service) offerNews(n *neighbour) error {
	s.mu.Lock()
	wanted, cursor, resets, knows, held := s.wantedBy(n), n.cursor, n.resets, n.knows, n.held
	n.behind, n.knows, n.held = false, nil, nil
	s.mu.Unlock()

	statements, next := s.held.Since(cursor, wanted)
	inStep := held != nil && bytes.Equal(held, s.digest(statements, n.peer))
	statements = slices.DeleteFunc(statements, func(st statement.Statement) bool {
		_, known := knows[st.ID]
		return known || inStep && !s.isCardOfPair(st, n.peer)
	})
	var err error
	for batch := range slices.Chunk(statements, maxOfferIDs) {
		err = streams.Call(n.ctx, n.conn, statementsProtocol, stepTimeout, nil, func(stream *streams.Stream) error { return s.offer(stream, batch) })
		if err != nil {
			break
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		n.behind = true
	} else if n.resets == resets {
		n.cursor = next
	}
	return err
}

// digest lets two nodes that hold the same statements do without a full offer. It
// leaves out their own cards, which cross in the hellos.
func (s *Service) digest(statements []statement.Statement, other peer.ID) []byte {
	ids := make([]statement.ID, 0, len(statements))
	for _, st := range statements {
		if !s.isCardOfPair(st, other) {
			ids = append(ids, st.ID)
		}
	}
	slices.SortFunc(ids, func(a, b statement.ID) int { return bytes.Compare(a[:], b[:]) })
	sum := sha256.Sum256(encodeIDs(ids))
	return sum[:]
}

func (s *Service) isCardOfPair(st statement.Statement, other peer.ID) bool {
	return st.Peer == other || st.Peer == s.store.ID()
}

// offer returns once the other side has taken in all that it wants of statements.
func (s *Service) offer(stream *streams.Stream, statements []statement.Statement) error {
	s.offers.Add(1)
	ids := make([]statement.ID, len(statements))
	for i, st := range statements {
		ids[i] = st.ID
	}
	if err := frame.Write(stream, &pb.Offer{Ids: encodeIDs(ids)}); err != nil {
		return err
	}
	var unsent map[statement.ID][]byte
	for {
		stream.Allow(stepTimeout)
		var want pb.Want
		if err := frame.Read(stream, &want, maxIDListSize); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if unsent == nil {
			unsent = make(map[statement.ID][]byte, len(statements))
			for _, st := range statements {
				unsent[st.ID] = st.Data
			}
		}
		delivery, err := deliver(&want, unsent)
		if err != nil {
			return err
		}
		s.sent.Add(uint64(len(delivery.Statements)))
		if err := frame.Write(stream, delivery); err != nil {
			return err
		}
	}
}

// deliver moves as many wanted statements as fit from unsent into a delivery.
func deliver(want *pb.Want, unsent map[statement.ID][]byte) (*pb.Delivery, error) {
	ids, err := decodeIDs(want.Ids)
	if err != nil || len(ids) == 0 {
		return nil, fmt.Errorf("%w: a want of %d bytes", errMalformed, len(want.Ids))
	}
	delivery, size := new(pb.Delivery), 0
	for _, id := range ids {
		data, ok := unsent[id]
		if !ok {
			return nil, fmt.Errorf("%w: a want of what is not on offer", errMalformed)
		}
		if size += len(data) + fieldOverhead; size > maxDeliverySize {
			break
		}
		delivery.Statements = append(delivery.Statements, data)
		delete(unsent, id)
	}
	return delivery, nil
}

// answerOffer fetches the offered statements that this node lacks. It needs no
// hello first, since each statement names its network and is signed.
func (s *Service) answerOffer(n *neighbour, stream *streams.Stream, offer *pb.Offer) error {
	ids, err := decodeIDs(offer.Ids)
	if err != nil {
		return err
	}
	offered, ids := ids, s.held.Missing(ids)
	s.mu.Lock()
	if n.note(ids...); n.queued {
		n.note(offered...) // only then, or an idle neighbour would keep the list
	}
	s.mu.Unlock()
	if len(ids) == 0 {
		return nil
	}

	defer s.fetches.begin(n.ctx, ids, s.held.Missing)()
	for ids = s.held.Missing(ids); len(ids) > 0; ids = s.held.Missing(ids) {
		got, err := s.fetchSome(n, stream, ids)
		if err != nil {
			return err
		}
		ids = ids[got:]
	}
	return nil
}

// fetchSome asks for ids, takes in one delivery, and says how many that held.
func (s *Service) fetchSome(n *neighbour, stream *streams.Stream, ids []statement.ID) (int, error) {
	stream.Allow(stepTimeout)
	if err := frame.Write(stream, &pb.Want{Ids: encodeIDs(ids)}); err != nil {
		return 0, err
	}
	var delivery pb.Delivery
	if err := frame.Read(stream, &delivery, maxDeliverySize); err != nil {
		return 0, err
	}
	got := len(delivery.Statements)
	if got == 0 || got > len(ids) {
		return 0, fmt.Errorf("%w: %d statements for a want of %d", errMalformed, got, len(ids))
	}
	s.received.Add(uint64(got))
	ctx, cancel := context.WithTimeout(n.ctx, stepTimeout)
	defer cancel()
	for _, data := range delivery.Statements {
		// A bad statement spoils no other: it may only be of a scheme unknown here.
		if _, err := s.take(ctx, n.peer, data); err != nil && ctx.Err() != nil {
			return 0, err
		}
	}
	return got, nil
}

// take gives the store one statement, within the budget of the peer that sent it.
func (s *Service) take(ctx context.Context, from peer.ID, data []byte) (id statement.ID, err error) {
	budget := s.strangerBudget
	if s.store.IsValidator(from) {
		budget = s.validatorBudget
	}
	if err := budget.enter(ctx); err != nil {
		return id, err
	}
	id, waste, err := s.held.Add(data, from)
	budget.leave(waste)
	if err != nil {
		s.rejected.Add(1)
		log.Debugw("statement rejected", "peer", from, "err", err)
	}
	return id, err
}
