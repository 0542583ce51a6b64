package cometbft

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	dbm "github.com/cometbft/cometbft-db"
	"github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/libs/log"
	"github.com/cometbft/cometbft/mempool"
	cmtnode "github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/proxy"
	"github.com/cometbft/cometbft/types"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/shaper"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

const (
	chainID  = "test-chain"
	power    = 10
	patience = 2 * time.Minute
	overQUIC = "/ip4/127.0.0.1/udp/%d/quic-v1"
	overTCP  = "/ip4/127.0.0.1/tcp/%d"
)

// chain is a genesis and the members that a test has made for it.
type chain struct {
	t       testing.TB
	genesis *types.GenesisDoc
	members []*member
}

// member is one machine. Change its settings before start; its disks outlive stop.
type member struct {
	chain   *chain
	key     ed25519.PrivKey
	nodeKey ed25519.PrivKey
	app     *app
	dbs     map[string]dbm.DB
	log     logBuffer

	cometConfig   *config.Config
	cometOptions  []cmtnode.Option
	nodeConfig    node.Config
	adapterConfig Config

	node    *node.Node
	comet   *cmtnode.Node
	adapter *Adapter
}

// newChain makes validators, and starts none.
func newChain(t testing.TB, validators int) *chain {
	c := &chain{t: t, genesis: &types.GenesisDoc{ChainID: chainID, GenesisTime: time.Now(), ConsensusParams: types.DefaultConsensusParams()}}
	for range validators {
		c.genesis.Validators = append(c.genesis.Validators, types.GenesisValidator{PubKey: c.add().key.PubKey(), Power: power})
	}
	require.NoError(t, c.genesis.ValidateAndComplete())
	return c
}

// add makes a member that is no validator.
func (c *chain) add() *member {
	home, err := os.MkdirTemp("", "cmt") // short enough for a socket's path
	require.NoError(c.t, err)
	config.EnsureRoot(home)
	m := &member{chain: c, key: ed25519.GenPrivKey(), nodeKey: ed25519.GenPrivKey(), app: newApp(), dbs: map[string]dbm.DB{}}
	cfg := config.DefaultConfig().SetRoot(home)
	cfg.RPC.ListenAddress, cfg.P2P.ListenAddress, cfg.TxIndex.Indexer = "", "tcp://127.0.0.1:0", "null"
	cfg.P2P.AllowDuplicateIP, cfg.P2P.AddrBookStrict = true, false
	cfg.Consensus.TimeoutCommit, cfg.Consensus.PeerGossipSleepDuration = 200*time.Millisecond, 25*time.Millisecond
	privval.NewFilePV(m.key, cfg.PrivValidatorKeyFile(), cfg.PrivValidatorStateFile()).Save()
	nodeKey, err := crypto.UnmarshalEd25519PrivateKey(m.nodeKey)
	require.NoError(c.t, err)
	m.cometConfig = cfg
	m.nodeConfig = node.Config{Network: &node.Network{Name: chainID}, NodeKey: nodeKey, NoDHT: true, Listen: listenOn(overQUIC)}
	name := fmt.Sprint("member ", len(c.members))
	c.members = append(c.members, m)
	c.t.Cleanup(func() {
		m.stop()
		if os.RemoveAll(home); c.t.Failed() {
			c.t.Logf("%s ended with:\n%s", name, m.log.tail())
		}
	})
	return m
}

func listenOn(format string) []multiaddr.Multiaddr {
	return []multiaddr.Multiaddr{multiaddr.StringCast(fmt.Sprintf(format, 0))}
}

// start starts every member, and connects each to those before it.
func (c *chain) start() *chain {
	for i, m := range c.members {
		m.start(c.members[:i]...)
	}
	return c
}

func (m *member) start(peers ...*member) {
	var err error
	m.node, err = node.New(m.chain.t.Context(), m.nodeConfig)
	require.NoError(m.chain.t, err)
	m.startComet()
	m.attach()
	for _, other := range peers {
		require.NoError(m.chain.t, m.node.Connect(m.chain.t.Context(), other.node.Addrs()[0]))
	}
}

func (m *member) startComet() {
	cfg := m.cometConfig
	open := func(ctx *config.DBContext) (dbm.DB, error) {
		if m.dbs[ctx.ID] == nil {
			m.dbs[ctx.ID] = dbm.NewMemDB()
		}
		return m.dbs[ctx.ID], nil
	}
	comet, err := cmtnode.NewNode(cfg, privval.LoadFilePV(cfg.PrivValidatorKeyFile(), cfg.PrivValidatorStateFile()), &p2p.NodeKey{PrivKey: m.nodeKey},
		proxy.NewLocalClientCreator(m.app), func() (*types.GenesisDoc, error) { return m.chain.genesis, nil }, open,
		cmtnode.DefaultMetricsProvider(cfg.Instrumentation), log.NewFilter(log.NewTMLogger(&m.log), log.AllowError(), log.AllowInfoWith("module", "foggara")), m.cometOptions...)
	require.NoError(m.chain.t, err)
	require.NoError(m.chain.t, comet.Start())
	m.comet = comet
}

func (m *member) attach() {
	var err error
	m.adapter, err = Attach(m.node, m.comet, m.adapterConfig)
	require.NoError(m.chain.t, err)
}

func (m *member) stop() {
	if m.adapter != nil {
		assert.NoError(m.chain.t, m.adapter.Close())
	}
	if m.comet != nil {
		assert.NoError(m.chain.t, m.comet.Stop())
	}
	if m.node != nil {
		assert.NoError(m.chain.t, m.node.Close())
	}
	m.adapter, m.comet, m.node = nil, nil, nil
}

func (m *member) height() int64 { return inspect(m.app, func() int64 { return m.app.height }) }

func (m *member) id() peer.ID {
	id, err := peer.IDFromPrivateKey(m.nodeConfig.NodeKey)
	require.NoError(m.chain.t, err)
	return id
}

func (m *member) validator() peerstore.Key {
	key, err := Key(m.key.PubKey())
	require.NoError(m.chain.t, err)
	return key
}

// peer returns other as m's switch has it, or nil.
func (m *member) peer(other *member) p2p.Peer {
	return m.comet.Switch().Peers().Get(p2p.PubKeyToID(other.nodeKey.PubKey()))
}

func (m *member) submit(tx []byte) {
	require.NoError(m.chain.t, m.comet.Mempool().CheckTx(tx, nil, mempool.TxInfo{}))
}

func powerTx(of *member, power uint64) []byte {
	return append(binary.BigEndian.AppendUint64([]byte(validatorTx), power), of.key.PubKey().Bytes()...)
}

func (c *chain) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited too long for %s:\n%s", what, c)
		}
	}
}

// String says where each member that runs on Foggara is.
func (c *chain) String() (text string) {
	for i, m := range c.members {
		if m.adapter != nil {
			rs := m.adapter.blocks.state.GetRoundState()
			text += fmt.Sprintf("member %d: %d/%d/%v, syncing %t, parts %s, %+v\n", i, rs.Height, rs.Round, rs.Step,
				m.comet.ConsensusReactor().WaitSync(), rs.ProposalBlockParts.StringShort(), m.adapter.Stats())
		}
	}
	return text
}

func (c *chain) awaitPeers(m *member, channels, streams int) {
	c.t.Helper()
	c.await(fmt.Sprintf("%d peers on channels and %d on streams", channels, streams), func() bool {
		s := m.adapter.Stats()
		return s.ChannelPeers == channels && s.StreamPeers == streams && m.comet.Switch().Peers().Size() == channels+streams
	})
}

// grow waits until members have n blocks more than any has now, and checks that they agree.
func (c *chain) grow(n int64, members ...*member) {
	c.t.Helper()
	var height int64
	for _, m := range members {
		height = max(height, m.height()+n)
	}
	for _, m := range members {
		c.await(fmt.Sprint("height ", height), func() bool { return m.height() >= height })
		require.Equal(c.t, members[0].comet.BlockStore().LoadBlockMeta(height).BlockID, m.comet.BlockStore().LoadBlockMeta(height).BlockID)
	}
}

// awaitProposal waits until a further block of m's is committed.
func (c *chain) awaitProposal(m *member) {
	c.t.Helper()
	next := m.height() + 1
	c.await("a block of the member's own", func() bool {
		for ; next <= m.height(); next++ {
			if m.comet.BlockStore().LoadBlockMeta(next).Header.ProposerAddress.String() == m.key.PubKey().Address().String() {
				return true
			}
		}
		return false
	})
}

func (c *chain) fill(size func(height int64) int) {
	for _, m := range c.members {
		m.app.fill.Store(&size)
	}
}

// startProxied starts members that give nobody an address, and joins each pair
// by a proxy on the path that is given for it.
func (c *chain) startProxied(transport string, path func(from, to int) shaper.Path) {
	for i, m := range c.members {
		m.nodeConfig.Listen = []multiaddr.Multiaddr{multiaddr.StringCast(fmt.Sprintf(transport, freePort(c.t, transport)))}
		m.nodeConfig.Announce = []multiaddr.Multiaddr{}
		m.start()
		for j, other := range c.members[:i] {
			_, target, err := manet.DialArgs(other.nodeConfig.Listen[0])
			require.NoError(c.t, err)
			addr := fmt.Sprintf(transport+"/p2p/%s", c.proxy(transport, target, path(i, j)).Port(), other.id())
			require.NoError(c.t, m.node.Connect(c.t.Context(), multiaddr.StringCast(addr)))
		}
	}
}

func (c *chain) proxy(transport, target string, path shaper.Path) netip.AddrPort {
	start := shaper.TCP
	if transport == overQUIC {
		start = shaper.UDP
	}
	p, err := start(netip.MustParseAddrPort(target), path)
	require.NoError(c.t, err)
	c.t.Cleanup(p.Close)
	return p.Addr()
}

func freePort(t testing.TB, transport string) int {
	if transport == overQUIC {
		conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
		require.NoError(t, err)
		defer conn.Close()
		return conn.LocalAddr().(*net.UDPAddr).Port
	}
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

// stopAll runs before the proxies close, so that nodes can say goodbye.
func (c *chain) stopAll() {
	var stops sync.WaitGroup
	for _, m := range c.members {
		stops.Go(m.stop)
	}
	stops.Wait()
}

// useRemoteSigner moves m's key behind a socket, as a key management service has it.
func (m *member) useRemoteSigner() {
	socket := filepath.Join(m.cometConfig.RootDir, "signer.sock")
	m.cometConfig.PrivValidatorListenAddr = "unix://" + socket
	endpoint := privval.NewSignerDialerEndpoint(log.NewNopLogger(), privval.DialUnixFn(socket), privval.SignerDialerEndpointConnRetries(1200))
	signer := privval.NewSignerServer(endpoint, chainID, types.NewMockPVWithParams(m.key, false, false))
	require.NoError(m.chain.t, signer.Start())
	m.chain.t.Cleanup(func() {
		m.stop()
		_ = signer.Stop()
	})
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) tail() string {
	text := b.String()
	return text[max(0, len(text)-3000):]
}
