package peerstore

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/peerstore/internal/pb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testNetwork = "test"

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// countedScheme is Ed25519 under another name, which counts its verifications.
type countedScheme struct{ ed25519Scheme }

var verifications atomic.Int64

func init() { schemes["counted"] = countedScheme{} }

func (countedScheme) Name() string { return "counted" }

func (s countedScheme) Verify(public, msg, sig []byte) error {
	verifications.Add(1)
	return s.ed25519Scheme.Verify(public, msg, sig)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newSigner() *PrivateKey { return must(GenerateKey(Ed25519)) }

func setOf(signers ...*PrivateKey) (set []Validator) {
	for _, s := range signers {
		set = append(set, Validator{Key: s.Key()})
	}
	return set
}

func signed(signer Signer, b Binding) *Binding {
	if b.Network == "" {
		b.Network = testNetwork
	}
	return must(&b, b.Sign(signer))
}

func revocation(signer Signer, serial uint64) *Binding {
	return signed(signer, Binding{Serial: serial})
}

func addrs(texts ...string) (out []multiaddr.Multiaddr) {
	for _, text := range texts {
		out = append(out, multiaddr.StringCast(text))
	}
	return out
}

// testNode is a node key that signs whatever card a test needs.
type testNode struct {
	key crypto.PrivKey
	id  peer.ID
}

func newNode() testNode { return seededNode(rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))) }

func seededNode(rng *rand.Rand) testNode {
	key, _, err := crypto.GenerateEd25519Key(strings.NewReader(fmt.Sprintf("%032x", rng.Uint64())))
	return testNode{must(key, err), must(peer.IDFromPrivateKey(key))}
}

func (n testNode) binding(signer Signer, serial uint64) *Binding {
	return signed(signer, Binding{Peer: n.id, Serial: serial})
}

func (n testNode) card(sequence uint64, b *Binding, at ...string) []byte {
	body := &pb.CardBody{Network: b.Network, Sequence: sequence, Claim: &pb.CardBody_Binding{Binding: must(b.MarshalBinary())}}
	for _, addr := range addrs(at...) {
		body.Addrs = append(body.Addrs, addr.Bytes())
	}
	return must(signCard(n.key, body)).data
}

func (n testNode) pinCard(sequence uint64, key Key) []byte {
	body := &pb.CardBody{Network: testNetwork, Sequence: sequence, Claim: &pb.CardBody_PinnedKey{PinnedKey: key.String()}}
	return must(signCard(n.key, body)).data
}

// open returns a store of this node that closes with the test.
func (n testNode) open(t testing.TB, path string, set []Validator) *Store {
	t.Helper()
	s, err := Open(Config{Network: testNetwork, NodeKey: n.key, Path: path, Validators: set})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// give adds cards to a Registry or a Store.
func give(t testing.TB, to interface {
	AddCard([]byte) (peer.ID, Key, error)
}, cards ...[]byte) {
	t.Helper()
	for _, card := range cards {
		_, _, err := to.AddCard(card)
		require.NoError(t, err)
	}
}

func newTestRegistry(t testing.TB, set []Validator) *Registry {
	r := NewRegistry(testNetwork, DefaultGrace)
	require.NoError(t, r.SetValidators(set, epoch))
	return r
}

func entryOf(t testing.TB, s *Store, key Key) Entry {
	t.Helper()
	e, ok := s.View().Lookup(key)
	require.True(t, ok)
	return e
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func warnings(s *Store) string { return strings.Join(s.View().Warnings(), "\n") }

func feed(t *testing.T, r *Registry, statements ...[]byte) {
	t.Helper()
	for _, data := range statements {
		if b := new(Binding); b.UnmarshalBinary(data) == nil {
			require.NoError(t, r.AddBinding(b))
		} else {
			give(t, r, data)
		}
	}
}

func seeds() uint64 {
	if testing.Short() {
		return 10
	}
	return 60
}

// randomStatements returns a set and statements in which a few keys and peers clash in every way.
func randomStatements(rng *rand.Rand) (set []Validator, statements [][]byte) {
	var signers []*PrivateKey
	var nodes []testNode
	for range 4 {
		seed := fmt.Appendf(nil, "%032x", rng.Uint64())
		signers, nodes = append(signers, must(NewPrivateKey(Ed25519, seed))), append(nodes, seededNode(rng))
	}
	set = setOf(signers[:3]...)
	for i := range set {
		if rng.IntN(3) == 0 {
			set[i].Peer = nodes[rng.IntN(4)].id
		}
	}
	for range 14 {
		signer, node := signers[rng.IntN(4)], nodes[rng.IntN(4)]
		b := Binding{Peer: node.id, Serial: rng.Uint64N(4)}
		if rng.IntN(4) == 0 {
			b.Expiry = epoch
		}
		switch rng.IntN(8) {
		case 0:
			statements = append(statements, must(revocation(signer, b.Serial).MarshalBinary()))
		case 1:
			statements = append(statements, must(signed(signer, b).MarshalBinary()))
		case 2:
			statements = append(statements, node.pinCard(rng.Uint64N(4), signer.Key()))
		default:
			statements = append(statements, node.card(rng.Uint64N(4), signed(signer, b), fmt.Sprintf("/ip4/192.0.2.1/tcp/%d", rng.IntN(99))))
		}
	}
	return set, statements
}
