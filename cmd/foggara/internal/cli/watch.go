package cli

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
)

// watch shows the items of a stream within a command's --count and --timeout. With
// --count it fails if fewer came, and then gives the remedy.
func watch[T any](cmd *cobra.Command, count uint64, timeout time.Duration, items, remedy string,
	open func(context.Context) (*connect.ServerStreamForClient[T], error), show func(*T) error,
) error {
	ctx, cancel := withTimeout(cmd.Context(), timeout)
	defer cancel()
	counted, shown := cmd.Flags().Changed("count"), uint64(0)
	stream, err := open(ctx)
	if err == nil {
		defer func() {
			cancel() // or Close would wait for the daemon to end the stream
			_ = stream.Close()
		}()
		for ; (!counted || shown < count) && stream.Receive(); shown++ {
			if err := show(stream.Msg()); err != nil {
				return err
			}
		}
		err = stream.Err()
	}
	switch {
	case err == nil || ctx.Err() == nil && !timedOut(err):
		return err
	case !counted:
		return nil
	case cmd.Context().Err() != nil:
		return fmt.Errorf("interrupted after %d of %d %s", shown, count, items)
	}
	return fmt.Errorf("timed out after %s with %d of %d %s: allow more time, or %s", timeout, shown, count, items, remedy)
}
