package membership

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestNewRefusesAnotherNodesStore(t *testing.T) {
	_, err := New(hosttest.New(t), openStore(t, hosttest.New(t), options{}), Config{})
	require.ErrorContains(t, err, "the same key")
}
