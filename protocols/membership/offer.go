package membership

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// offerNews offers n what it wants and has not been offered.
func (s *Service) offerNews(n *neighbour) error {
	s.mu.Lock()
	wanted, cursor, resets, knows := s.wantedBy(n), n.cursor, n.resets, n.knows
	n.behind, n.knows = false, nil
	s.mu.Unlock()

	records, next := s.store.Records(cursor, func(r peerstore.Record) bool {
		_, known := knows[r.ID]
		return !known && wanted(r)
	})
	var err error
	for batch := range slices.Chunk(records, maxOfferIDs) {
		err = exchange(n.ctx, n.conn, RecordsProtocol, func(stream network.Stream) error { return s.offer(stream, batch) })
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

// offer returns once the other side has taken in all that it wants of records.
func (s *Service) offer(stream network.Stream, records []peerstore.Record) error {
	s.offers.Add(1)
	ids := make([]peerstore.RecordID, len(records))
	for i, r := range records {
		ids[i] = r.ID
	}
	if err := frame.Write(stream, &pb.Offer{Ids: encodeIDs(ids)}); err != nil {
		return err
	}
	var unsent map[peerstore.RecordID][]byte
	for {
		nextStep(stream)
		var want pb.Want
		if err := frame.Read(stream, &want, maxIDListSize); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if unsent == nil {
			unsent = make(map[peerstore.RecordID][]byte, len(records))
			for _, r := range records {
				unsent[r.ID] = r.Data
			}
		}
		delivery, err := deliver(&want, unsent)
		if err != nil {
			return err
		}
		s.sent.Add(uint64(len(delivery.Records)))
		if err := frame.Write(stream, delivery); err != nil {
			return err
		}
	}
}

// deliver moves as many wanted records as fit from unsent into a delivery.
func deliver(want *pb.Want, unsent map[peerstore.RecordID][]byte) (*pb.Delivery, error) {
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
		delivery.Records = append(delivery.Records, data)
		delete(unsent, id)
	}
	return delivery, nil
}

// answerOffer fetches the offered records that this node lacks. It needs no
// hello first, since each record names its network and is signed.
func (s *Service) answerOffer(n *neighbour, stream network.Stream) error {
	var offer pb.Offer
	if err := frame.Read(stream, &offer, maxIDListSize); err != nil {
		return err
	}
	ids, err := decodeIDs(offer.Ids)
	if err != nil {
		return err
	}
	if ids = s.store.Missing(ids); len(ids) == 0 {
		return nil
	}
	s.mu.Lock()
	n.note(ids...)
	s.mu.Unlock()

	defer s.fetches.begin(n.ctx, ids, s.store.Missing)()
	for ids = s.store.Missing(ids); len(ids) > 0; ids = s.store.Missing(ids) {
		got, err := s.fetchSome(n, stream, ids)
		if err != nil {
			return err
		}
		ids = ids[got:]
	}
	return nil
}

// fetchSome asks for ids, takes in one delivery, and says how many that held.
func (s *Service) fetchSome(n *neighbour, stream network.Stream, ids []peerstore.RecordID) (int, error) {
	nextStep(stream)
	if err := frame.Write(stream, &pb.Want{Ids: encodeIDs(ids)}); err != nil {
		return 0, err
	}
	var delivery pb.Delivery
	if err := frame.Read(stream, &delivery, maxDeliverySize); err != nil {
		return 0, err
	}
	got := len(delivery.Records)
	if got == 0 || got > len(ids) {
		return 0, fmt.Errorf("%w: %d records for a want of %d", errMalformed, got, len(ids))
	}
	s.received.Add(uint64(got))
	ctx, cancel := context.WithTimeout(n.ctx, stepTimeout)
	defer cancel()
	for _, data := range delivery.Records {
		// A bad record spoils no other: it may only be of a scheme unknown here.
		if _, err := s.take(ctx, n.peer, data); err != nil && ctx.Err() != nil {
			return 0, err
		}
	}
	return got, nil
}

// take gives the store one record, within the budget of the peer that sent it.
func (s *Service) take(ctx context.Context, from peer.ID, data []byte) (id peerstore.RecordID, err error) {
	budget := s.strangerBudget
	if s.store.IsValidator(from) {
		budget = s.validatorBudget
	}
	if err := budget.enter(ctx); err != nil {
		return id, err
	}
	id, waste, err := s.store.AddRecord(data, from)
	budget.leave(waste)
	if err != nil {
		s.rejected.Add(1)
		log.Debugw("record rejected", "peer", from, "err", err)
	}
	return id, err
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
