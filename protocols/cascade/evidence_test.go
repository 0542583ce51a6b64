package cascade

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConflictingWriterRaisesNoHeadUntilItAgrees(t *testing.T) {
	actors := newActors(t)
	a, b := actors["a"], actors["b"]
	_, err := a.act(t, nil, []string{"appends", "count", "10"})
	require.NoError(t, err)
	e := b.heard
	require.True(t, e.add(b.history, "relay", a.tip))
	require.False(t, e.add(b.history, "relay", a.tip), "it is no news")
	require.Empty(t, e.caughtUp(b.history))

	require.True(t, e.dispute(Conflict{Writer: a.self, LSN: 5}, "witness"))
	require.Zero(t, e.head(b.history))
	e.settle(Conflict{Writer: a.self, LSN: 3})
	require.False(t, e.dispute(Conflict{Writer: a.self, LSN: 7}, "another"))
	require.Equal(t, []conflict{{Conflict: Conflict{Writer: a.self, LSN: 3}, audited: true}}, e.disputes(), "one audit is enough")
	e.agree(a.self, 2)
	require.Zero(t, e.head(b.history))
	e.agree(a.self, 3)
	require.EqualValues(t, 10, e.head(b.history))

	b.tip = a.tip
	require.Len(t, e.caughtUp(b.history), 1)
	require.Empty(t, e.caughtUp(b.history))
}
