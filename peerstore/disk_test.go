package peerstore

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/peerstore/internal/pb"
)

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "data", "identity") }

// afterCrash opens a copy of what is on disk now, as if the store had been killed.
func afterCrash(t *testing.T, s *Store, configured []Validator) *Store {
	t.Helper()
	path := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.WriteFile(path, must(os.ReadFile(s.path)), 0o600))
	return testNode{key: s.nodeKey}.open(t, path, configured)
}

func TestAHigherSerialIsSavedPromptlyAndAddressesSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, old, moved := newSigner(), newNode(), newNode()
		s := newNode().open(t, tempPath(t), setOf(v))
		replay := old.card(99, old.binding(v, 1))
		give(t, s, replay)
		synctest.Wait()
		give(t, s, moved.card(1, moved.binding(v, 2)))
		time.Sleep(saveGap)
		synctest.Wait()
		restarted := afterCrash(t, s, setOf(v))
		give(t, restarted, replay)
		require.Equal(t, s.View().Entries(), restarted.View().Entries())

		give(t, s, moved.card(2, moved.binding(v, 2), "/ip4/192.0.2.1/tcp/1"))
		time.Sleep(saveDelay)
		synctest.Wait()
		require.Len(t, entryOf(t, afterCrash(t, s, setOf(v)), v.Key()).Addrs, 1)
	})
}

func TestSerialsOutliveTheSetTheExpiryAndRestarts(t *testing.T) {
	expired, unbound, me, p, path := newSigner(), newSigner(), newNode(), newNode(), tempPath(t)
	const high = 1 << 60
	s := me.open(t, path, setOf(expired, unbound))
	give(t, s, p.card(1, signed(expired, Binding{Peer: p.id, Serial: high, Expiry: time.Unix(1, 0)})))
	require.NoError(t, s.Close())

	s = me.open(t, path, nil)
	give(t, s, p.card(2, p.binding(unbound, high)))
	require.NoError(t, s.Close())

	s = me.open(t, path, nil)
	require.EqualValues(t, high+1, s.NextSerial(expired.Key()))
	require.EqualValues(t, high+1, s.NextSerial(unbound.Key()))
}

func TestARestartTakesBackNeitherAMoveNorARevocation(t *testing.T) {
	v, me, p := newSigner(), newNode(), newNode()
	s := me.open(t, tempPath(t), setOf(v))
	require.NoError(t, s.SetBinding(me.binding(v, 1)))
	require.NoError(t, s.SetBinding(revocation(v, 2)))
	s = afterCrash(t, s, setOf(v))
	require.NoError(t, s.SetBinding(me.binding(v, 1)))
	require.ErrorIs(t, s.View().Self().Err, ErrRevoked)

	give(t, s, p.card(1, p.binding(v, 3)))
	require.NoError(t, s.Close())
	s = me.open(t, s.path, setOf(v))
	require.NoError(t, s.SetBinding(me.binding(v, 1)))
	require.ErrorIs(t, s.View().Self().Err, ErrDisplaced)
}

func TestACardAfterARestartIsNewerEvenIfTheClockWentBack(t *testing.T) {
	v, me, path := newSigner(), newNode(), tempPath(t)
	s := me.open(t, path, nil)
	require.NoError(t, s.ClaimPin(v.Key()))
	require.NoError(t, s.Close())
	synctest.Test(t, func(t *testing.T) { // a bubble's clock starts in 2000
		again := me.open(t, path, nil)
		require.NoError(t, again.ClaimPin(v.Key()))
		require.True(t, must(parseCard(again.OwnCard())).beats(must(parseCard(s.OwnCard()))))
	})
}

func TestWhichSetIsInForceAfterARestart(t *testing.T) {
	genesis, edited := setOf(newSigner()), setOf(newSigner())
	replaced := []Validator{{Key: must(ParseKey("custom:01")), Name: "näme", Peer: newNode().id}}
	me, path := newNode(), tempPath(t)
	s := me.open(t, path, genesis)
	restart := func(configured, want []Validator, warns bool) {
		t.Helper()
		require.NoError(t, s.Close())
		s = me.open(t, path, configured)
		require.Equal(t, want, s.Validators())
		require.Equal(t, warns, warnings(s) != "", warnings(s))
	}
	restart(edited, edited, false)
	restart(genesis, genesis, false)

	require.NoError(t, s.SetValidators(replaced))
	require.Equal(t, replaced, afterCrash(t, s, genesis).Validators())
	restart(genesis, replaced, false)
	restart(edited, replaced, true)
	restart(edited, replaced, true)

	// Setting the configured set hands control back to the configuration.
	require.NoError(t, s.SetValidators(edited))
	require.Empty(t, warnings(s))
	restart(genesis, genesis, false)

	// So does configuring the replacement.
	require.NoError(t, s.SetValidators(replaced))
	restart(replaced, replaced, false)
	restart(edited, edited, false)

	require.NoError(t, s.SetValidators(nil))
	require.Contains(t, warnings(s), "empty")
	restart(edited, []Validator{}, true)

	// Weights alone make another set, and outlive a restart.
	weighted := []Validator{{Key: edited[0].Key, Weight: 7}}
	require.NoError(t, s.SetValidators(weighted))
	restart(edited, weighted, false)
	require.EqualValues(t, 7, entryOf(t, s, edited[0].Key).EffectiveWeight())
}

func TestARestartNeitherEndsNorExtendsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, p := newSigner(), newNode()
		s, start := newNode().open(t, tempPath(t), setOf(v)), time.Now()
		give(t, s, p.card(1, p.binding(v, 1)))
		require.NoError(t, s.SetValidators(nil))
		time.Sleep(10 * time.Second)
		s = afterCrash(t, s, setOf(v))
		require.True(t, s.IsValidator(p.id))
		<-s.View().Changed()
		require.Equal(t, DefaultGrace, time.Since(start))
		require.Empty(t, s.View().Entries())
	})
}

func TestAFileThatCannotBeTrustedIsRefusedUntouched(t *testing.T) {
	me, path := newNode(), tempPath(t)
	require.NoError(t, me.open(t, path, setOf(newSigner())).Close())
	good := must(os.ReadFile(path))
	refused := func(data []byte, network string, want error) {
		t.Helper()
		require.NoError(t, os.WriteFile(path, data, 0o600))
		_, err := Open(Config{Network: network, NodeKey: me.key, Path: path})
		require.ErrorIs(t, err, want)
		require.ErrorContains(t, err, path)
		require.Equal(t, data, must(os.ReadFile(path)))
	}
	refused(good, "main", ErrOtherNetwork)
	refused(bytes.Replace(good, []byte(" 1\n"), []byte(" 2\n"), 1), testNetwork, ErrNewerFormat)
	for i := range good {
		refused(good[:i], testNetwork, ErrDamaged)
		flipped := bytes.Clone(good)
		flipped[i] ^= 0x40
		refused(flipped, testNetwork, ErrDamaged)
	}
}

func TestAFailedSaveIsReportedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, path := setOf(newSigner()), tempPath(t)
		s := newNode().open(t, path, nil)
		require.NoError(t, os.WriteFile(filepath.Dir(path), nil, 0o600)) // a file where the folder should be
		require.ErrorContains(t, s.SetValidators(set), "in force but not saved")
		require.Equal(t, set, s.Validators())
		require.Contains(t, warnings(s), "not saved")

		require.NoError(t, os.Remove(filepath.Dir(path)))
		<-s.View().Changed()
		require.Empty(t, warnings(s))
		require.Equal(t, set, afterCrash(t, s, nil).Validators())
	})
}

func FuzzState(f *testing.F) {
	v, me, p := newSigner(), newNode(), newNode()
	s := me.open(f, tempPath(f), setOf(v))
	give(f, s, p.card(1, p.binding(v, 1)))
	require.NoError(f, s.SetValidators(setOf(newSigner())))
	file := must(os.ReadFile(s.path))
	f.Add(file)
	f.Add(must(proto.Marshal(must(parseState(file)))))
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := parseState(data)
		if err != nil {
			// The checksum stops nearly every input, so also try it as a file's body.
			if state = new(pb.State); proto.Unmarshal(data, state) != nil {
				return
			}
		}
		first, second := me.open(t, "", nil), me.open(t, "", nil)
		if now := time.Now(); first.restore(state, nil, now) == nil {
			require.NoError(t, second.restore(first.snapshot(), nil, now))
			require.Equal(t, first.Validators(), second.Validators())
			require.Len(t, second.reg.Entries(now.Add(time.Hour)), len(first.Validators()))
		}
	})
}

func TestASetWithoutWeightsHashesAsItsFieldsAlone(t *testing.T) {
	set := []Validator{{Key: must(ParseKey("x:01")), Name: "a"}}
	require.EqualValues(t, sha256.Sum256([]byte("\x00\x04x:01\x00\x01a\x00\x00")), hashSet(set))
}
