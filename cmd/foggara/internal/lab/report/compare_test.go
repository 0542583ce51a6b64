package report

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARunIsComparedWithEachPointOfASweep(t *testing.T) {
	single, swept := t.TempDir(), t.TempDir()
	r := sample()
	r.Clock = RealClock
	require.NoError(t, Write(single, r))
	require.NoError(t, WriteSweep(swept, sampleSweep()))
	a, err := Read(single)
	require.NoError(t, err)
	b, err := Read(filepath.Join(swept, ResultFile))
	require.NoError(t, err)

	c := Compare(a, b)
	require.Len(t, c.Warnings, 1)
	rows := slices.DeleteFunc(c.Rows, func(d Difference) bool { return d.Channel != "urgent" || d.Measure.Name != "p50Ms" })
	require.Len(t, rows, 2)
	require.Equal(t, "validators = 10", Label([]string{"validators"}, rows[1].Values))
	require.InDelta(t, 20.0/30, *rows[1].Ratio, 1e-9)

	c.A.Name = "<script>"
	page := filepath.Join(single, "compare.html")
	require.NoError(t, WriteComparison(page, c))
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Contains(t, string(html), "<td>0.67</td>")
	require.Contains(t, string(html), c.Warnings[0])
	require.NotContains(t, string(html), "<script>")

	// A point that one side lacks is still listed.
	fewer := sampleSweep()
	fewer.Points = fewer.Points[:2]
	last := Compare(fewer, b).Rows[4*len(Shown())-1]
	require.Nil(t, last.A)
	require.NotNil(t, last.B)
}

func TestReadNamesWhatIsWrong(t *testing.T) {
	for content, want := range map[string]string{"{}": "neither runs nor nodes", "a,b": "is not the result.json", `{"version": 2, "runs": 1}`: "newer foggara"} {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := Read(path)
		require.ErrorContains(t, err, want)
	}
	_, err := Read(t.TempDir())
	require.ErrorIs(t, err, os.ErrNotExist)
}
