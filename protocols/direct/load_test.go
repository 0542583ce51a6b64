package direct

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/flow"
)

func TestLargeRequestsOfMembersLeaveRoomForValidators(t *testing.T) {
	var l load
	budget := flow.NewBudget(flow.MinMemory)
	first := l.enter(budget, true, MaxRequestSize)
	require.NotNil(t, first)
	require.Nil(t, l.enter(budget, true, MaxRequestSize))
	second := l.enter(budget, false, MaxRequestSize)
	require.NotNil(t, second)
	require.Nil(t, l.enter(budget, false, MaxRequestSize))
	first()
	second()
	require.Zero(t, budget.Used(flow.Inboxes))
	require.NotNil(t, l.enter(budget, true, MaxRequestSize))
}
