package flow

import (
	"bytes"
	"encoding/binary"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"
)

func TestAReaderNeedsALimitForItems(t *testing.T) {
	for _, limit := range []int{0, -1} {
		synctest.Test(t, func(t *testing.T) {
			_, reading := plainPipe()
			_, err := NewReader(reading, ReaderConfig{MaxItem: limit})
			require.ErrorIs(t, err, ErrInvalid)
			require.ErrorContains(t, err, "MaxItem")
		})
	}
}

func rawFrame(flags byte, rest ...byte) []byte {
	return append(append(binary.AppendUvarint(nil, uint64(1+len(rest))), flags), rest...)
}

func TestAReaderEndsAStreamThatBreaksTheRules(t *testing.T) {
	for name, c := range map[string]struct {
		wire []byte
		want error
	}{
		"a huge frame":     {binary.AppendUvarint(nil, 1<<40), ErrProtocol},
		"an empty frame":   {[]byte{0}, ErrProtocol},
		"unknown flags":    {rawFrame(0x80), ErrProtocol},
		"a huge item":      {rawFrame(0, 0xff, 0xff, 0x7f), ErrProtocol},
		"a split length":   {rawFrame(0, 0x80), ErrProtocol},
		"beyond credit":    {rawFrame(0, make([]byte, 101)...), ErrProtocol},
		"a huge note":      {rawFrame(flagNote, make([]byte, MaxNoteSize+1)...), ErrProtocol},
		"a short digest":   {rawFrame(flagDigest, 1), ErrProtocol},
		"a rewrite":        {rawFrame(flagDigest, bytes.Repeat([]byte{1}, 34)...), ErrHistory},
		"an empty advance": {rawFrame(flagAdvance, 1), ErrInvalid},
	} {
		synctest.Test(t, func(t *testing.T) {
			writing, reading := plainPipe()
			r, err := NewReader(reading, ReaderConfig{MaxItem: 1000, Buffer: 100})
			require.NoError(t, err)
			defer r.Close()
			_, _ = writing.Write(c.wire)
			_, err = r.Next(t.Context())
			require.ErrorIs(t, err, c.want, name)
			_, err = writing.Read(make([]byte, 1000))
			if err == nil {
				_, err = writing.Read(make([]byte, 1))
			}
			require.ErrorIs(t, err, network.ErrReset, name)
		})
	}
}

func FuzzReader(f *testing.F) {
	f.Add(rawFrame(flagAdvance|flagAsk, 2, 1, 'a', 0))
	f.Add(append(rawFrame(0, 3, 'a'), rawFrame(flagAdvance, 1, 'b', 'c')...))
	f.Add(rawFrame(flagNote, 'n'))
	f.Fuzz(func(t *testing.T, wire []byte) {
		synctest.Test(t, func(t *testing.T) {
			writing, reading := plainPipe()
			r, err := NewReader(reading, ReaderConfig{MaxItem: 100, Buffer: 200})
			require.NoError(t, err)
			_, _ = writing.Write(append([]byte{1, 0}, wire...))
			time.Sleep(time.Second)
			require.NoError(t, r.Close())
			held := 0
			for item, ok := r.TryNext(); ok; item, ok = r.TryNext() {
				require.LessOrEqual(t, len(item), 100)
				held += 1 + len(item)
			}
			require.LessOrEqual(t, held, 200)
			require.Zero(t, r.cfg.Inbox.bytes.len)
		})
	})
}
