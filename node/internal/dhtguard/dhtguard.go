// Package dhtguard starts a Kademlia DHT whose memory peers cannot grow at will.
// As it comes, the DHT allocates up to 4 MiB on reading a request's length, and
// stores every provider record that it is sent.
//
// It also holds the DHT to the host's dial.Policy. It does not stop a flood of records from pushing out honest ones.
package dhtguard

import (
	"context"
	"time"

	"github.com/hashicorp/golang-lru/simplelru"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	"github.com/libp2p/go-libp2p/core/host"

	"github.com/foggara/foggara/internal/dial"
)

const (
	// MaxRequest bounds a request, which holds a key and one peer's addresses.
	MaxRequest = 16 << 10
	// MaxRecords bounds the provider records held; the oldest goes first.
	MaxRecords = 4096
)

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
	policy := dial.For(h).Policy()
	return dht.New(guardedHost{h, policy}, append(opts,
		dht.AddressFilter(policy.Dialable),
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
