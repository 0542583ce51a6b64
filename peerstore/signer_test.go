package peerstore

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPrintingAPrivateKeyShowsNoSecret(t *testing.T) {
	key := newSigner()
	for _, verb := range []string{"%v", "%+v", "%#v", "%s"} {
		require.Equal(t, "private key of "+key.Key().Short(), fmt.Sprintf(verb, key))
	}
}
