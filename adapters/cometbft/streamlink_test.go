package cometbft

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/mempool"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/broadcast"
)

var testRoutes = routes{channels: map[byte]route{consensus.VoteChannel: {maxSize: 100}, mempool.MempoolChannel: {maxSize: 8 << 20}}}

func TestAStalledStreamIsBoundedAndDelaysNoVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var here, there [classCount]net.Conn
		for c := range classCount {
			here[c], there[c] = net.Pipe()
		}
		l, ended := newStreamLink(here, testRoutes), make(chan error)
		go func() { ended <- l.run(t.Context(), nil) }()

		large := make([]byte, 2*classes[classMempool].queueBytes)
		for range 2 { // one is being written, and one waits
			require.NoError(t, l.send(t.Context(), mempool.MempoolChannel, large, true))
		}
		require.ErrorIs(t, l.send(t.Context(), mempool.MempoolChannel, nil, false), broadcast.ErrQueueFull)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, l.send(ctx, mempool.MempoolChannel, nil, true), context.DeadlineExceeded)

		require.ErrorIs(t, l.send(t.Context(), consensus.VoteChannel, make([]byte, 101), false), broadcast.ErrTooLarge)
		require.NoError(t, l.send(t.Context(), consensus.VoteChannel, []byte("vote"), false))
		require.ErrorIs(t, readMessages(there[classVotes], testRoutes, func(_ byte, data []byte) error {
			require.Equal(t, "vote", string(data))
			return io.EOF
		}), io.EOF)

		require.ErrorContains(t, <-ended, "timeout")
	})
}

func TestReadMessagesRefusesBeforeItBuffers(t *testing.T) {
	for _, in := range [][]byte{{0x7f, 0}, {consensus.VoteChannel, 101}} {
		require.ErrorIs(t, readMessages(bytes.NewReader(in), testRoutes, nil), errBadMessage)
	}
}

func FuzzReadMessages(f *testing.F) {
	f.Add([]byte{consensus.VoteChannel, 2, 'h', 'i', mempool.MempoolChannel, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, in []byte) {
		require.Error(t, readMessages(bytes.NewReader(in), testRoutes, func(channel byte, data []byte) error {
			require.LessOrEqual(t, len(data), testRoutes.channels[channel].maxSize)
			return nil
		}))
	})
}
