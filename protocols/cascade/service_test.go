package cascade

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/heads"
)

func TestCloseEndsEveryCall(t *testing.T) {
	l := realWriter(t, Config{})
	ended := make(chan error, 3)
	go func() { ended <- l.Wait(t.Context(), Bookmark{9, 9}) }()
	go func() {
		for _, err := range l.Tail(t.Context(), 0) {
			if err != nil {
				ended <- err
			}
		}
	}()
	go func() {
		var err error
		for err == nil {
			_, err = l.Append(t.Context(), nil)
		}
		ended <- err
	}()
	mustWait(t, l, Bookmark{1, 10})
	require.NoError(t, l.svc.Close())
	for range cap(ended) {
		require.ErrorIs(t, <-ended, ErrClosed)
	}
	_, err := l.Prune(t.Context(), 1)
	require.ErrorIs(t, err, ErrClosed)
	_, err = l.svc.Open(l.Config())
	require.ErrorIs(t, err, ErrClosed)
}

func TestOpenTakesUpALogCopiedInSinceTheStart(t *testing.T) {
	source := realWriter(t, Config{Dir: t.TempDir()})
	mustAppend(t, source, []byte("copied"))
	require.NoError(t, source.svc.Close())
	s := serve(t, hosttest.New(t), Config{Dir: t.TempDir()})
	require.NoError(t, os.CopyFS(s.cfg.Dir, os.DirFS(source.svc.cfg.Dir)))

	cfg := source.Config()
	cfg.RetainBytes = 1 << 20
	l := mustOpen(t, s, cfg)
	record, err := l.Get(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, "copied", string(record.Payload))
	require.Equal(t, cfg, l.Config())
}

func TestStrangersUnfinishedHellosDoNotHoldUpAPreferredFollower(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		validator := c.add()
		writer := c.writer(func(cfg *Config) { cfg.Preferred = func(id peer.ID) bool { return id == validator.id } })
		last := writer.write("a", 10)
		const each = 32
		for range maxStrangerHellos / each {
			stranger := c.add().connect(writer)
			for range each {
				s, err := stranger.host.NewStream(t.Context(), writer.id, logProtocol)
				require.NoError(t, err)
				_, err = s.Write([]byte{100}) // a length, and nothing after it
				require.NoError(t, err)
			}
		}
		time.Sleep(200 * time.Millisecond)
		c.pinned(writer).until(time.Second, "strangers have no place left", func(st Status) bool { return strings.Contains(st.Reason, "no answer") })

		validator.open(LogConfig{Writers: ids(writer), From: writer.addr()})
		validator.until(500*time.Millisecond, "the records", func(st Status) bool { return st.Applied == last.LSN })
	})
}

func TestConfigurationIsCheckedAndStored(t *testing.T) {
	h, dir := hosttest.New(t), filepath.Join(t.TempDir(), "logs")
	s := serve(t, h, Config{Dir: dir})
	require.NoDirExists(t, dir, "a node without a log stores nothing")
	_, other := newKey(t)
	ecdsa, _, err := crypto.GenerateECDSAKeyPair(rand.Reader)
	require.NoError(t, err)
	keyless, err := peer.IDFromPrivateKey(ecdsa)
	require.NoError(t, err)
	self := []peer.ID{h.ID()}
	for _, bad := range []LogConfig{
		{Name: "", Writers: self},
		{Name: "../x", Writers: self},
		{Name: "x\n", Writers: self},
		{Name: "x"},
		{Name: "x", Writers: []peer.ID{other, other}},
		{Name: "x", Writers: []peer.ID{keyless}},
		{Name: "x", Writers: self, Retired: []Retirement{{Writer: other}}},
		{Name: "x", Writers: self, From: h.Addrs()[0]},
	} {
		_, err := s.Open(bad)
		require.ErrorIs(t, err, ErrInvalid, "%+v", bad)
	}
	_, err = s.Log("x")
	require.ErrorIs(t, err, ErrNotFound)

	l := mustOpen(t, s, LogConfig{Writers: []peer.ID{other}})
	require.Equal(t, RoleFollower, l.Status().Role)
	require.Same(t, l, mustOpen(t, s, LogConfig{Writers: self}), "a mistake can be corrected while the log is empty")
	mustAppend(t, l, nil)
	for _, bad := range []LogConfig{{Name: testLog, Writers: []peer.ID{other, h.ID()}}, {Name: testLog, Writers: self, Shared: true}} {
		_, err := s.Open(bad)
		require.ErrorIs(t, err, ErrConfig)
	}
	grown := LogConfig{Name: testLog, Writers: []peer.ID{h.ID(), other}, RetainBytes: 5, Retired: []Retirement{{Writer: other}}}
	mustOpen(t, s, grown)
	for _, name := range []string{"Blocks", "..", "con"} {
		_, err := s.Open(LogConfig{Name: name, Writers: self})
		require.NoError(t, err)
	}

	l = reopen(t, l)
	require.Len(t, l.svc.Logs(), 4)
	require.Equal(t, grown, mustOpen(t, l.svc, LogConfig{Writers: self}).Config(), "Open keeps what it leaves out")
	require.Equal(t, Bookmark{1, 2}, mustAppend(t, l, nil))
	require.NoError(t, l.svc.Close())

	_, err = New(h, nil, Config{Network: "other", Dir: dir})
	require.ErrorIs(t, err, ErrConfig)
	copied, err := serve(t, hosttest.New(t), Config{Dir: dir}).Log(testLog)
	require.NoError(t, err)
	require.Equal(t, RoleFollower, copied.Status().Role, "another node's copy does not write")
	require.EqualValues(t, 2, copied.Status().Applied)
}

func TestRefusedLogLeavesNothingBehind(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n := c.writer()
		n.maxTopics = 2
		full := fillable(n, false)
		open := func(name string) error {
			_, err := n.service.Open(LogConfig{Name: name, Writers: ids(n)})
			return err
		}
		full.Store(true)
		require.ErrorIs(t, open("no-room"), ErrStorage)
		full.Store(false)
		require.NoError(t, open("second"))
		require.ErrorIs(t, open("third"), heads.ErrTooManyTopics)
		names, err := n.disk.List(n.cfg.Dir)
		require.NoError(t, err)
		require.ElementsMatch(t, []string{dirName(testLog), dirName("second")}, names)

		n.stop()
		n.maxTopics = 1
		logs := n.start().service.Logs()
		require.Contains(t, logs[0].Status().Fault+logs[1].Status().Fault, "has no topic", "a lower limit does not stop the node")
	})
}

func TestRelaunchNamesTheDirectoryToMove(t *testing.T) {
	l := realWriter(t, Config{Dir: t.TempDir()})
	mustAppend(t, l, nil)
	_, other := newKey(t)
	for _, writers := range [][]peer.ID{{other}, {other, l.svc.host.ID()}} {
		_, err := l.svc.Open(LogConfig{Name: testLog, Writers: writers})
		require.ErrorIs(t, err, ErrConfig)
		require.ErrorContains(t, err, "move "+l.dir+" away")
	}
}

func TestRemoveReleasesTheSlotAndDeletesTheCopy(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		relay := c.pinned(writer)
		leaf := c.pinned(relay)
		writer.write("a", 10)
		converge(writer, relay, leaf)
		writer.put(10, appState("s", 100))
		relay.gets(10, appState("s", 100))
		_, err := writer.service.Remove(t.Context(), testLog, false)
		require.ErrorIs(t, err, ErrIsWriter)

		waiting := make(chan error, 1)
		go func() { waiting <- relay.Wait(t.Context(), Bookmark{1, 99}) }()
		unreleased, err := relay.service.Remove(t.Context(), testLog, false)
		require.NoError(t, err)
		require.Empty(t, unreleased)
		require.ErrorIs(t, <-waiting, ErrClosed)
		require.Empty(t, writer.Status().Slots)
		require.Empty(t, relay.gossip.Topics())
		names, err := relay.disk.List(relay.cfg.Dir)
		require.NoError(t, err)
		require.Equal(t, []string{reserveFile}, names)
		_, err = relay.service.Remove(t.Context(), testLog, false)
		require.ErrorIs(t, err, ErrNotFound)
		leaf.inState(StateNoFeeder)

		cfg := relay.Config()
		relay.crash()
		require.Empty(t, relay.start().service.Logs())
		converge(writer, relay.open(cfg))

		_, err = writer.service.Remove(t.Context(), testLog, true)
		require.NoError(t, err)
		relay.crash()
		unreleased, err = leaf.service.Remove(t.Context(), testLog, false)
		require.NoError(t, err)
		require.Equal(t, ids(relay), unreleased)
	})
}
