package report

import (
	"bytes"
	"encoding/csv"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTableHasARowForEachRunAndChannel(t *testing.T) {
	rows, err := csv.NewReader(bytes.NewReader(sampleSweep().table())).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 1+6*2+1)
	cells := func(row int, columns ...string) (out []string) {
		for _, column := range columns {
			out = append(out, rows[row][slices.Index(rows[0], column)])
		}
		return out
	}
	require.Equal(t, []string{"'=" + markup, "4", "2", "urgent", "12", "", "0.125"}, cells(5, "name", "validators", "seed", "channel", "p50Ms", "twoThirdsP50Ms", "missingShare"))
	require.Equal(t, []string{"30", "false", "", "the nodes did not connect"}, cells(13, "validators", "passed", "p99Ms", "error"))
}
