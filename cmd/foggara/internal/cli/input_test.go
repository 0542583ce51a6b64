package cli

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func linesOf(ctx context.Context, in io.Reader) (lines []string, batches int, err error) {
	err = (&app{stdin: in}).readLines(ctx, nil, func(batch [][]byte) error {
		batches++
		for _, line := range batch {
			lines = append(lines, string(line))
		}
		return nil
	})
	return lines, batches, err
}

func TestLinesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	for _, input := range []string{"a\n\nb c\n", "a\n\nb c", "a\r\n\r\nb c\r\n", "\ufeffa\n\nb c\n"} {
		lines, _, err := linesOf(t.Context(), strings.NewReader(input))
		require.NoError(t, err)
		require.Equal(t, []string{"a", "", "b c"}, lines, "%q", input)
	}
	_, batches, err := linesOf(t.Context(), strings.NewReader(""))
	require.NoError(t, err)
	require.Zero(t, batches)

	_, batches, err = linesOf(t.Context(), strings.NewReader("\xff\xfea\x00\n\x00"))
	require.ErrorContains(t, err, "UTF-16")
	require.Zero(t, batches)
}

func TestManyLinesGoInFewBatches(t *testing.T) {
	lines, batches, err := linesOf(t.Context(), strings.NewReader(strings.Repeat("a record\n", 100_000)))
	require.NoError(t, err)
	require.Len(t, lines, 100_000)
	require.Less(t, batches, 30)
}

func TestALineIsSentWithoutWaitingForTheNext(t *testing.T) {
	in, feed := io.Pipe()
	defer feed.Close()
	go func() { _, _ = io.WriteString(feed, "first\nhalf of the sec") }()
	ctx, interrupt := context.WithCancel(t.Context())
	var got [][]byte
	err := (&app{stdin: in}).readLines(ctx, nil, func(batch [][]byte) error {
		got = batch
		interrupt()
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, [][]byte{[]byte("first")}, got)
}

func TestThePayloadLimitIsExact(t *testing.T) {
	largest := strings.Repeat("x", maxPayload)
	lines, _, err := linesOf(t.Context(), strings.NewReader(largest+"\r\n"+largest+"x\nlater\n"))
	require.ErrorContains(t, err, "line 2 is too large")
	require.Len(t, lines, 1)
	require.Equal(t, maxPayload, len(lines[0]))

	payload, err := (&app{stdin: strings.NewReader(largest)}).readWhole(t.Context(), nil)
	require.NoError(t, err)
	require.Equal(t, maxPayload, len(payload))
	_, err = (&app{stdin: strings.NewReader(largest + "x")}).readWhole(t.Context(), nil)
	require.ErrorContains(t, err, "16 MiB")
}

func TestAFailedReadSendsNoHalfLine(t *testing.T) {
	lines, _, err := linesOf(t.Context(), io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(io.ErrClosedPipe)))
	require.ErrorIs(t, err, io.ErrClosedPipe)
	require.Equal(t, []string{"whole"}, lines)
}

func FuzzLines(f *testing.F) {
	for _, seed := range []string{"", "\n", "a\r\nb", "\ufeff", "\ufeff\n", "a\r", "\r\r\n", "\xfe\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		got, _, err := linesOf(t.Context(), iotest.HalfReader(bytes.NewReader(input)))
		if err != nil {
			require.ErrorContains(t, err, "UTF-16")
			return
		}
		var want []string
		for line := range strings.Lines(strings.ReplaceAll(strings.TrimPrefix(string(input), "\ufeff"), "\r\n", "\n")) {
			want = append(want, strings.TrimSuffix(line, "\n"))
		}
		require.Equal(t, want, got)
	})
}
