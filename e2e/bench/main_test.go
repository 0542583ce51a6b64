package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	serveAsChild()
	m.Run()
}

func bench(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	err := run(t.Context(), args, &out, t.Output())
	return out.String(), err
}

func TestQuickRunMeasuresEveryTrialAndTarget(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "result.json")
	tables, err := bench(t, "--quick", "--json", path)
	require.NoError(t, err)

	res, err := loadResult(path)
	require.NoError(t, err)
	for _, c := range allCases {
		require.Contains(t, tables, "### "+c.title)
		rows, _ := res.axes(c)
		for _, trial := range c.trials(res.Settings.plan()) {
			require.Contains(t, rows, trial.row)
		}
	}
	require.NotEmpty(t, res.Targets)
	for _, v := range res.Targets {
		require.NotNil(t, v.Value, v.Name)
	}
	rendered, err := bench(t, "--render", path)
	require.NoError(t, err)
	require.Equal(t, tables, rendered)
}

func TestOnlyFoggaraIsProfiled(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "profiles")
	_, err := bench(t, "--quick", "--cases", "fanout", "--only", "tcp$", "--cpuprofile", dir)
	require.NoError(t, err)
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 1)
	require.Contains(t, files[0].Name(), "fanout-foggara-tcp")
}

// savedResult is a fan-out in which Foggara is too slow on QUIC, and a voting round that was not run.
func savedResult(t *testing.T) string {
	res := result{Version: resultVersion, Machine: "a test machine", Settings: settings{Cases: []string{"fanout", "round"}, Runs: 3, Duration: time.Second}}
	for row, rate := range map[string]float64{
		"Foggara, TCP": 3e6, "Bare stream, TCP": 2.8e6, "Foggara, QUIC": 200e3, "Bare stream, QUIC": 800e3,
		"Gossipsub, default": 8e3, "MConnection, default": 150e3, "MConnection, tuned": 300e3,
	} {
		for _, factor := range []float64{2, 0.5, 1} {
			res.add(cell{"fanout", row, deliveriesColumn}, rate*factor)
		}
	}
	path := filepath.Join(t.TempDir(), "result.json")
	require.NoError(t, res.save(path))
	return path
}

func TestCheckNamesEachMissedTarget(t *testing.T) {
	path := savedResult(t)
	_, err := bench(t, "--render", path)
	require.NoError(t, err)
	_, err = bench(t, "--render", path, "--check")
	require.EqualError(t, err, `missed: Fan-out, TCP: plain Receive / bare stream: not measured, want at least 0.65
missed: Fan-out, QUIC: Foggara / bare stream: 0.25, want at least 0.6
missed: Voting round, TCP: Foggara / bare stream: not measured, want at most 1.1
missed: Voting round, TCP: Foggara / tuned MConnection: not measured, want at most 1
missed: Voting round, QUIC: Foggara / bare stream: not measured, want at most 1.5`)
}

func TestABaselinesBadSpellPassesNoTarget(t *testing.T) {
	res := result{Settings: settings{Cases: []string{"round"}}}
	for _, bare := range []float64{10, 10, 20, 20, 20} {
		res.add(cell{"round", "Bare stream, TCP", roundColumn}, bare)
		res.add(cell{"round", "Foggara, TCP", roundColumn}, 15)
	}
	res.judge()
	require.Contains(t, res.misses(), "missed: Voting round, TCP: Foggara / bare stream: 1.5, want at most 1.1")
}

func TestDocRewritesOnlyBetweenTheMarkers(t *testing.T) {
	path, doc := savedResult(t), filepath.Join(t.TempDir(), "speed.md")
	require.NoError(t, os.WriteFile(doc, []byte("no markers"), 0o644))
	_, err := bench(t, "--render", path, "--doc", doc)
	require.ErrorContains(t, err, "no place for figures")

	require.NoError(t, os.WriteFile(doc, []byte("above\n"+"<!-- figures: begin -->"+"\nstale\n"+"<!-- figures: end -->"+"\nbelow\n"), 0o644))
	for range 2 {
		_, err = bench(t, "--render", path, "--doc", doc)
		require.NoError(t, err)
	}
	data, err := os.ReadFile(doc)
	require.NoError(t, err)
	text := string(data)
	require.True(t, strings.HasPrefix(text, "above\n"+"<!-- figures: begin -->") && strings.HasSuffix(text, "<!-- figures: end -->"+"\nbelow\n"), text)
	require.NotContains(t, text, "stale")
	require.Equal(t, 1, strings.Count(text, "a test machine"))
	require.Contains(t, text, "3M (1.5M to 6M)")
	require.Contains(t, text, "(speed.svg)")
	require.Contains(t, text, "Foggara, QUIC (200k) is behind Bare stream, QUIC (800k) and MConnection, tuned (300k).")
	require.NotContains(t, text, "Foggara, TCP (3M) is behind")

	data, err = os.ReadFile(strings.TrimSuffix(doc, ".md") + ".svg")
	require.NoError(t, err)
	var chart struct {
		Bars []struct{} `xml:"g>rect"`
	}
	require.NoError(t, xml.Unmarshal(data, &chart))
	require.Len(t, chart.Bars, 7)
}

func TestMistakesAreExplained(t *testing.T) {
	newer := filepath.Join(t.TempDir(), "newer.json")
	require.NoError(t, os.WriteFile(newer, []byte(`{"version": 2}`), 0o644))
	for want, args := range map[string][]string{
		`unknown case "fan"`:  {"--cases", "fan"},
		"matches no trial":    {"--only", "pigeon"},
		"at least 1":          {"--runs", "-1"},
		"unexpected argument": {"fanout"},
		"has version 2":       {"--render", newer},
	} {
		_, err := bench(t, args...)
		require.ErrorContains(t, err, want)
	}
}

func TestARepeatDoesNotHideALoss(t *testing.T) {
	for name, receivers := range map[string][]int{"sound": {1, 2}, "faulty": {1, 1}} {
		tr := newTraffic(star(2), 4, func(err error) { t.Error(err) })
		tr.send = func(_ int, payload []byte) error {
			for _, to := range receivers {
				tr.deliver(to, payload)
			}
			return nil
		}
		_, err := tr.latency(context.Background(), 0)
		if name == "sound" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, "exactly once")
		}
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	samples := make([]float64, 200)
	for i := range samples {
		samples[i] = float64(200 - i)
	}
	require.Equal(t, 198.0, percentile(samples, 99))
	require.Equal(t, 7.0, percentile([]float64{7}, 99))
	require.Equal(t, 100.5, median(samples))
}
