package peerstore

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/statement"
)

// statementStore is the side of a Store that only package membership sees.
// statement.Store documents its methods.
type statementStore struct{ *Store }

// statementHandle is an alias, so that the field that embeds it is unexported.
type statementHandle = statement.Handle

func hashKey(key Key) statement.KeyHash {
	sum := sha256.Sum256([]byte(key.String()))
	return statement.KeyHash(binary.BigEndian.Uint64(sum[:]))
}

func (s statementStore) Interest() statement.Interest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interest == nil {
		s.currentView() // it sets the alarm that ends grace periods
		s.interest = &statement.Interest{All: s.reg.member(s.own.key) == nil}
		for _, m := range s.reg.members {
			s.interest.Keys = append(s.interest.Keys, m.keyHash)
		}
		if s.interest.All && !s.own.key.IsZero() {
			s.interest.Keys = append(s.interest.Keys, hashKey(s.own.key))
		}
		slices.Sort(s.interest.Keys)
	}
	return *s.interest
}

func (s statementStore) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.news.Next()
}

func (s statementStore) Since(cursor uint64, keep func(statement.Statement) bool) (statements []statement.Statement, next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(one statement.Statement) {
		if keep == nil || keep(one) {
			statements = append(statements, one)
		}
	}
	for _, b := range s.reg.bindings {
		if b.change >= cursor && !s.reg.cards[b.Peer].carries(b) {
			add(b.statement(""))
		}
	}
	for id, c := range s.reg.cards {
		if c.change >= cursor {
			add(c.statement(id))
		}
	}
	return statements, s.reg.changes + 1
}

func (s statementStore) Own() statement.Statement {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.reg.cards[s.ID()]; c != nil {
		return c.statement(c.peer)
	}
	return statement.Statement{}
}

func (s statementStore) Missing(ids []statement.ID) (missing []statement.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if _, ok := s.reg.held[id]; !ok {
			missing = append(missing, id)
		}
	}
	return missing
}

func (s statementStore) Add(data []byte, from peer.ID) (id statement.ID, waste int, err error) {
	in, err := parseArrival(data, len(data) > 0 && data[0] == bindingTag[0])
	if err != nil {
		return id, 1, err
	}
	out, err := s.add(in, false, in.card != nil && in.card.peer == from)
	if !out.entries {
		waste = in.cost()
	}
	if in.card != nil {
		return in.card.id(), waste, err
	}
	return in.binding.id(), waste, err
}
