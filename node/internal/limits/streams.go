package limits

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// One peer's streams of one protocol, in each direction.
const (
	// StrangerStreams is for any protocol but that of logs.
	StrangerStreams = 64
	// TrustedStreams is also a stranger's for logs, each of which takes a stream. It
	// leaves other protocols room in the 256 that libp2p fixes for a QUIC connection.
	TrustedStreams = 224
	// libp2p's own protocols need few, and some allocate a whole message on
	// reading its length.
	builtinStreams = 8
)

func streamLimit(id protocol.ID, trusted bool) int {
	switch name := string(id); {
	case strings.HasPrefix(name, "/ipfs/"), strings.HasSuffix(name, "/kad/1.0.0"):
		return builtinStreams
	case trusted, strings.HasPrefix(name, "/foggara/log/"):
		return TrustedStreams
	}
	return StrangerStreams
}

// use is what streams are counted by. libp2p's limit for a protocol cannot
// depend on the peer.
type use struct {
	peer     peer.ID
	dir      network.Direction
	protocol protocol.ID
}

type streamCounts struct {
	mu   sync.Mutex
	open map[use]int
}

// OpenStream implements network.ResourceManager.
func (m *Manager) OpenStream(p peer.ID, dir network.Direction) (network.StreamManagementScope, error) {
	scope, err := m.ResourceManager.OpenStream(p, dir)
	if err != nil {
		m.refusedStreams.Add(1)
		return nil, err
	}
	return &stream{StreamManagementScope: scope, limits: m, use: use{peer: p, dir: dir}}, nil
}

// stream is counted from when its protocol is known.
type stream struct {
	network.StreamManagementScope
	limits *Manager

	// Under the lock of the counts.
	use  use
	done bool
}

func (s *stream) SetProtocol(id protocol.ID) error {
	counts := &s.limits.streams
	counts.mu.Lock()
	defer counts.mu.Unlock()
	if s.done || s.use.protocol != "" {
		return errors.New("the stream has ended, or has a protocol already")
	}
	use := use{s.use.peer, s.use.dir, id}
	if limit := streamLimit(id, s.limits.Trusted(use.peer)); counts.open[use] >= limit {
		s.limits.refusedStreams.Add(1)
		return fmt.Errorf("%d streams of %s are open with this peer: %w", limit, id, network.ErrResourceLimitExceeded)
	}
	// libp2p would keep a scope for each peer and protocol. It limits nothing here, and
	// is needed only by a stream that names a service, which none of Foggara's does.
	if !strings.HasPrefix(string(id), "/foggara/") {
		if err := s.StreamManagementScope.SetProtocol(id); err != nil {
			return err
		}
	}
	s.use = use
	counts.open[use]++
	return nil
}

func (s *stream) Done() {
	counts := &s.limits.streams
	counts.mu.Lock()
	defer counts.mu.Unlock()
	s.StreamManagementScope.Done()
	if counts.open[s.use]--; counts.open[s.use] <= 0 {
		delete(counts.open, s.use)
	}
	s.use.protocol, s.done = "", true
}
