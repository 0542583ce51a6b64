package broadcast

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALaneHasOneConsumer(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		bulk, err := to.Consume(Bulk)
		require.NoError(t, err)
		_, err = to.Consume()
		require.ErrorIs(t, err, ErrLaneBusy)
		_, err = to.Receive(t.Context())
		require.ErrorIs(t, err, ErrLaneBusy)
		_, err = to.Consume(7)
		require.ErrorIs(t, err, ErrUnknownLane)
		urgent, err := to.Consume(Urgent)
		require.NoError(t, err)

		ended := make(chan error)
		go func() {
			_, err := urgent.Receive(t.Context())
			ended <- err
		}()
		for i := range 5 {
			require.NoError(t, from.SendToValidator(t.Context(), to.key, numbered(Bulk, i, 4)))
		}
		time.Sleep(time.Second)
		_, err = bulk.Receive(c.within(0))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		n, err := bulk.ReceiveBatch(t.Context(), make([]Received, 3))
		require.NoError(t, err)
		require.Equal(t, 3, n)
		bulk.Close()
		urgent.Close()
		require.ErrorIs(t, <-ended, ErrClosed)
		require.Equal(t, 3, numberOf(c.receive(to)), "the rest stayed")
	})
}

func TestReceiveIntoUsesTheBufferWhileItLasts(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		payloads := []string{"ab", "", "too long", "cd", "ef"}
		for _, payload := range payloads {
			require.NoError(t, from.SendToValidator(t.Context(), to.key, Message{Payload: []byte(payload)}))
		}
		time.Sleep(time.Second)
		consumer, err := to.Consume()
		require.NoError(t, err)
		batch, buf := make([]Received, 8), []byte("-----")
		n, err := consumer.ReceiveInto(t.Context(), batch, buf)
		require.NoError(t, err)
		require.Equal(t, len(payloads), n)
		_ = append(batch[0].Payload, '!') // must not reach its neighbour
		for i, payload := range payloads {
			require.Equal(t, payload, string(batch[i].Payload))
		}
		require.Equal(t, "abcd-", string(buf))
	})
}

func TestConcurrentReceiversAllWake(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		numbers := make(chan int, 8)
		for range cap(numbers) {
			go func() {
				if got, err := to.Receive(t.Context()); err == nil {
					numbers <- numberOf(got)
				}
			}()
		}
		synctest.Wait()
		for i := range cap(numbers) {
			require.NoError(t, from.SendToValidator(t.Context(), to.key, numbered(Lane(i%2), i, 4)))
		}
		time.Sleep(time.Second)
		require.Len(t, numbers, cap(numbers))
	})
}
