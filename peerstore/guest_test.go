package peerstore

import (
	"cmp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestGuestsAreBoundedAndLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(Config{Network: "test", NodeKey: hosttest.NodeKey(t)})
		require.NoError(t, err)
		defer s.Close()
		var first Key
		for n := range MaxGuests + 1 {
			signer, err := GenerateKey(Ed25519)
			require.NoError(t, err)
			require.Equal(t, n < MaxGuests, s.Admit(signer.Key(), time.Minute))
			first = cmp.Or(first, signer.Key())
		}
		require.Empty(t, s.Validators())
		time.Sleep(30 * time.Second)
		require.True(t, s.Admit(first, time.Minute))
		time.Sleep(45 * time.Second)
		require.Len(t, s.View().Entries(), 1)
		require.True(t, s.View().Entries()[0].Admitted)
		time.Sleep(16 * time.Second)
		require.Empty(t, s.View().Entries())
		require.Empty(t, s.reg.remembered)
	})
}
