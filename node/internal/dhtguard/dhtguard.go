// Package dhtguard starts a Kademlia DHT whose memory peers cannot grow at will.
// As it comes, the DHT allocates up to 4 MiB on reading a request's length, and
// stores every provider record that it is sent.
//
// It does not stop a flood of records from pushing out honest ones.
package dhtguard

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/hashicorp/golang-lru/simplelru"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
)

const (
	// MaxRequest bounds a request, which holds a key and one peer's addresses.
	MaxRequest = 16 << 10
	// MaxRecords bounds the provider records held; the oldest goes first.
	MaxRecords = 4096
)

var errTooLarge = errors.New("DHT request too large")

// New starts a DHT that stores no values, and provider records for lifetime.
func New(h host.Host, lifetime time.Duration, opts ...dht.Option) (*dht.IpfsDHT, error) {
	cache, err := simplelru.NewLRU(1, nil)
	if err != nil {
		return nil, err
	}
	store := &boundedStore{MapDatastore: datastore.NewMapDatastore()}
	store.order, err = lru.NewWithEvict(MaxRecords, func(key datastore.Key, _ struct{}) {
		_ = store.Delete(context.Background(), key)
	})
	if err != nil {
		return nil, err
	}
	return dht.New(guardedHost{h}, append(opts,
		dht.DisableValues(),
		dht.ProviderDatastore(dssync.MutexWrap(store)),
		dht.ProviderManagerOpts(records.Cache(noCache{cache}), records.ProvideValidity(lifetime), records.ProviderAddrTTL(lifetime)),
	)...)
}

// noCache keeps nothing, since a cached key's set of providers has no bound.
type noCache struct{ simplelru.LRUCache }

func (noCache) Add(_, _ any) bool { return false }

type boundedStore struct {
	*datastore.MapDatastore
	order *lru.Cache[datastore.Key, struct{}]
}

func (s *boundedStore) Put(ctx context.Context, key datastore.Key, value []byte) error {
	s.order.Add(key, struct{}{})
	return s.MapDatastore.Put(ctx, key, value)
}

func (s *boundedStore) Batch(context.Context) (datastore.Batch, error) {
	return datastore.NewBasicBatch(s), nil
}

type guardedHost struct{ host.Host }

func (h guardedHost) SetStreamHandler(id protocol.ID, handle network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(s network.Stream) { handle(&guardedStream{Stream: s}) })
}

// guardedStream follows the length prefixes of what is read through it.
type guardedStream struct {
	network.Stream
	prefix []byte // the part of a length read so far
	body   int    // bytes until the next length
}

func (s *guardedStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if s.body > 0 {
			skip := min(s.body, len(rest))
			s.body, rest = s.body-skip, rest[skip:]
			continue
		}
		s.prefix, rest = append(s.prefix, rest[0]), rest[1:]
		size, width := binary.Uvarint(s.prefix)
		if width < 0 || size > MaxRequest {
			return 0, errTooLarge
		}
		if width > 0 {
			s.prefix, s.body = s.prefix[:0], int(size)
		}
	}
	return n, err
}
