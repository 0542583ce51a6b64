package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReceiverRefusesAGap(t *testing.T) {
	_, err := NewReceiver(Channel{}, at(10))
	require.ErrorIs(t, err, ErrInvalid)
	r, err := NewReceiver(channel, at(10))
	require.NoError(t, err)
	require.ErrorIs(t, r.Record(op(12, 1)), ErrHistory)
	require.ErrorIs(t, r.Record(op(11, 0)), ErrInvalid)
	require.NoError(t, r.Record(op(11, 30)))
	require.Equal(t, report(2, 11, 30), r.Report())
}
