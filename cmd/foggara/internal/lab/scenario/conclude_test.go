package scenario

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
)

func TestSlowDiskWarns(t *testing.T) {
	delay, err := probeDisk(t.Context(), time.Now().Add(time.Millisecond), t.TempDir())
	require.NoError(t, err)
	require.Positive(t, delay)

	r := &runner{Scenario: &Scenario{}, result: report.Result{SyncDelayMs: 80}}
	r.conclude()
	require.Len(t, r.result.Warnings, 1)
	require.Contains(t, r.result.Warnings[0], "The disk")
}

func TestLateTimersWarnByTheLinksAndNotByWhatWasMeasured(t *testing.T) {
	warns := func(delayMs float64, latency string) bool {
		r := &runner{Scenario: parse(t, head+`links.latency = "`+latency+`"`)}
		r.result.TimerDelayMs = delayMs
		r.conclude()
		return slices.ContainsFunc(r.result.Warnings, func(w string) bool { return strings.Contains(w, "CPU") })
	}
	require.True(t, warns(6, "50ms"))
	require.False(t, warns(6, "100ms"))
	require.True(t, warns(20, "1s"))
	require.False(t, warns(1, "1ms"))
}
