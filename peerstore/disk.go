package peerstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/atomicfile"
	"github.com/foggara/foggara/peerstore/internal/pb"
)

// The file is this text, the version and a newline; a pb.State; and the SHA-256
// of all that. The checksum stands in for verifying each signature at start.
const (
	fileMagic   = "foggara identity "
	fileVersion = 1
)

const (
	saveDelay = 2 * time.Second        // for what is not urgent, and after a failure
	saveGap   = 100 * time.Millisecond // between saves in the background
)

type setHash [sha256.Size]byte

func hashSet(set []Validator) (sum setHash) {
	h := sha256.New()
	for _, v := range set {
		h.Write(appendField(appendField(appendField(nil, v.Key.String()), v.Name), string(v.Peer)))
		// No field is 0xffff bytes long, so this reads as nothing else.
		if v.Weight != 0 {
			h.Write(binary.BigEndian.AppendUint64([]byte{0xff, 0xff}, v.Weight))
		}
	}
	return setHash(h.Sum(nil))
}

// saveWithin has the state saved in the background, in about d or sooner.
func (s *Store) saveWithin(d time.Duration) {
	s.dirty = true
	d = max(d, saveGap-time.Since(s.savedAt))
	if s.path == "" || s.saveAlarm.timer != nil && time.Until(s.saveAlarm.due) <= d {
		return
	}
	s.setAlarm(&s.saveAlarm, d, func() {
		s.savedAt = time.Now()
		s.tasks.Go(func(context.Context) { _ = s.save() }) // a failure becomes a warning, and is retried
	})
}

// save returns once every change made before the call is synced.
func (s *Store) save() error {
	s.saveMu.Lock()
	defer s.saveMu.Unlock()
	s.mu.Lock()
	if s.path == "" || !s.dirty {
		s.mu.Unlock()
		return nil
	}
	state := s.snapshot()
	s.dirty, s.savedAt = false, time.Now()
	s.saveAlarm.stop()
	s.mu.Unlock()

	err := writeState(s.path, state)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		err = fmt.Errorf("validator identities are in force but not saved, so a restart would lose changes: %w", err)
		s.saveWithin(saveDelay)
	}
	if (err == nil) != (s.saveErr == nil) {
		if s.saveErr = err; err != nil {
			log.Error(err)
		}
		s.endView()
	}
	return err
}

func (s *Store) snapshot() *pb.State {
	stored := func(v Validator) *pb.Member {
		return &pb.Member{Key: v.Key.String(), Name: v.Name, Pin: []byte(v.Peer), Weight: v.Weight}
	}
	state := &pb.State{Network: s.Network(), Sequence: s.own.sequence}
	if s.replaced != nil {
		state.Replacement = &pb.Replacement{ConfiguredHash: s.replaced.base[:]}
		for _, v := range s.replaced.set {
			state.Replacement.Validators = append(state.Replacement.Validators, stored(v))
		}
	}
	for _, m := range s.reg.members {
		if !m.until.IsZero() && !m.admitted {
			leaving := stored(m.Validator)
			leaving.Until = m.until.UnixMilli()
			state.Leaving = append(state.Leaving, leaving)
		}
	}
	for key := range s.reg.remembered {
		if b := s.reg.bindings[key]; b != nil {
			state.Bindings = append(state.Bindings, b.data)
		} else {
			state.UnboundKeys = append(state.UnboundKeys, key.String())
		}
	}
	for id := range s.reg.needed {
		if c := s.reg.cards[id]; c != nil && id != s.ID() {
			state.Cards = append(state.Cards, c.data)
		}
	}
	return state
}

func writeState(path string, state *pb.State) error {
	data, err := proto.MarshalOptions{}.MarshalAppend(fmt.Appendf(nil, "%s%d\n", fileMagic, fileVersion), state)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	sum := sha256.Sum256(data)
	return atomicfile.Write(path, append(data, sum[:]...), 0o600)
}

func parseState(data []byte) (*pb.State, error) {
	header, body, _ := bytes.Cut(data, []byte("\n"))
	digits, ok := bytes.CutPrefix(header, []byte(fileMagic))
	version, err := strconv.Atoi(string(digits))
	if ok && err == nil && version > fileVersion {
		return nil, fmt.Errorf("its %w (version %d, not %d): upgrade foggara", ErrNewerFormat, version, fileVersion)
	}
	if !ok || version != fileVersion || len(body) < sha256.Size {
		return nil, damaged(errors.New("it is cut short or is another kind of file"))
	}
	if end := len(data) - sha256.Size; sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return nil, damaged(errors.New("its checksum does not match"))
	}
	state := new(pb.State)
	if err := proto.Unmarshal(body[:len(body)-sha256.Size], state); err != nil {
		return nil, damaged(err)
	}
	return state, nil
}

func damaged(cause error) error {
	return fmt.Errorf("identity file is %w (%w): restore it, or move it away and set the validators again if they were set at run time", ErrDamaged, cause)
}

// load fills a new Store from its file, if there is one.
func (s *Store) load(configured []Validator, now time.Time) error {
	state := &pb.State{Network: s.Network()}
	if s.path != "" {
		data, err := os.ReadFile(s.path)
		if err == nil {
			if state, err = parseState(data); err != nil {
				return fmt.Errorf("%s: %w", s.path, err)
			}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if state.Network != s.Network() {
		return &otherNetworkError{s.path, state.Network, s.Network(), "use another home, or move that file away"}
	}
	if err := s.restore(state, configured, now); err != nil {
		return fmt.Errorf("%s: %w", s.path, damaged(err))
	}
	if len(s.reg.remembered) > len(state.Bindings)+len(state.UnboundKeys) || state.Replacement != nil && s.replaced == nil {
		s.saveWithin(saveDelay)
	}
	return nil
}

func (s *Store) restore(state *pb.State, set []Validator, now time.Time) error {
	s.own.sequence = state.Sequence
	if stored := state.Replacement; stored != nil {
		members, err := readMembers(stored.Validators)
		if err != nil {
			return err
		}
		set = make([]Validator, len(members))
		for i, m := range members {
			set[i] = m.Validator
		}
		if err := CheckValidators(set); err != nil {
			return err
		}
		if hashSet(set) != s.configured {
			s.replaced = &replacement{set: set}
			copy(s.replaced.base[:], stored.ConfiguredHash)
		}
	}
	leaving, err := readMembers(state.Leaving)
	if err != nil {
		return err
	}
	for i := range leaving {
		// A clock set back must not stretch the grace period.
		leaving[i].until = now.Add(min(leaving[i].until.Sub(now), s.reg.grace))
	}
	s.reg.setMembers(set, leaving, now)

	for _, text := range state.UnboundKeys {
		key, err := parseUncheckedKey(text)
		if err != nil {
			return err
		}
		s.reg.remember(key)
	}
	for i, data := range append(state.Bindings, state.Cards...) {
		lone := i < len(state.Bindings)
		in, err := parseArrival(data, lone)
		if err != nil {
			return err
		}
		if lone {
			s.reg.remember(in.binding.Validator)
		}
		if s.reg.plan(in, false); in.refusal != nil {
			return in.refusal
		}
		s.reg.apply(in, true)
	}
	return nil
}

func readMembers(stored []*pb.Member) ([]member, error) {
	members := make([]member, len(stored))
	for i, m := range stored {
		key, err := parseUncheckedKey(m.Key)
		if err != nil {
			return nil, err
		}
		members[i] = member{Validator: Validator{Key: key, Name: m.Name, Peer: peer.ID(m.Pin), Weight: m.Weight}, until: time.UnixMilli(m.Until)}
	}
	return members, nil
}
