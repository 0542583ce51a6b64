package logqueue

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestAStuckReaderStallsNobodyAndHearsOfTheLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, pipe := io.Pipe()
		var w *Writer
		w = New(pipe, func(lines int) { _, _ = fmt.Fprintf(w, "lost %d", lines) })
		const size, extra = 1024, 7
		var want bytes.Buffer
		for i := range maxBytes/size + extra {
			line := fmt.Appendf(nil, "%1023d\n", i)
			_, _ = w.Write(line)
			if want.Len() < maxBytes {
				want.Write(line)
			}
			synctest.Wait()
		}
		require.NoError(t, w.Sync(), "it gives up")

		go func() {
			_ = w.Sync()
			_ = pipe.Close()
		}()
		got, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.True(t, want.String()+"lost 7" == string(got))
	})
}
