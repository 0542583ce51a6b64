package peerstore

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPrintingAPrivateKeyShowsNoSecret(t *testing.T) {
	key := newSigner()
	for _, verb := range []string{"%v", "%+v", "%#v", "%s"} {
		require.Equal(t, "private key of "+key.Key().Short(), fmt.Sprintf(verb, key))
	}
}

// stuckSigner answers only when it is cancelled.
type stuckSigner struct{ Signer }

func (stuckSigner) SignContext(ctx context.Context, _ []byte) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestARemoteSignerGetsTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := BindContext(ctx, newSigner(), "demo", newNode().id)
		require.NoError(t, err)
		_, err = BindContext(ctx, stuckSigner{newSigner()}, "demo", newNode().id)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
