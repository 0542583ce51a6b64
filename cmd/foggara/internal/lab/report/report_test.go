package report

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// markup would end the page's script or add an element, if it were not kept as text.
const markup = `</script><b id="markup">x</b>`

func sample() *Result {
	r := &Result{
		About:   About{Version: Version, Name: markup, Description: markup, Clock: VirtualClock, Scenario: markup, Files: map[string]string{markup: markup}},
		Seconds: 10, Plan: []string{markup}, Warnings: []string{markup},
		Expectations: []Verdict{{Line: 3, Expected: "p99 is below 1ms", Observed: "40 ms"}},
		Events:       []Event{{At: 4, Action: "partition", Detail: markup}},
		Reachability: []Reachability{{0, 2, 2}, {5, 0, 2}},
		Lag:          []Lag{{0, map[string]uint64{"f0": 0}}, {5, map[string]uint64{"f0": 9}}},
		// f1 and f2 name each other, as two nodes may for a moment.
		Trees: []Tree{{At: 4, Writer: "v0", Feeders: map[string]string{"f0": "v0", "f1": "f2", "f2": "f1"}}},
	}
	for _, name := range []string{"v0", "f0", "f1", "f2"} {
		r.Nodes = append(r.Nodes, Node{Name: name, Region: markup, SentBytes: 1234567, Upload: map[string]uint64{"lane": 1e6}, Drops: map[string]uint64{"queue full": 3}})
	}
	for _, channel := range []string{"urgent", "bulk"} {
		r.Reach = append(r.Reach, Reach{Channel: channel, Messages: 2, Due: 8, Missing: 1, MissingShare: 0.125, TwoThirds: Times{P50Ms: new(31.0)}})
		r.Latency = append(r.Latency, Latency{
			Channel: channel, P50Ms: 30, MaxMs: 40, Percentiles: []float64{20, 30, 40},
			Windows: []Window{{0, 1, 20, 25}, {1, 1, 30, 40}},
		})
	}
	return r
}

func TestResultReadsBack(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	require.NoError(t, Write(dir, sample()))
	data, err := os.ReadFile(filepath.Join(dir, ResultFile))
	require.NoError(t, err)
	var got Result
	require.NoError(t, json.Unmarshal(data, &got))
	require.Equal(t, sample(), &got)

	page, err := os.ReadFile(filepath.Join(dir, PageFile))
	require.NoError(t, err)
	require.NotContains(t, string(page), markup)
	require.Contains(t, string(page), "Apache License")
	echarts, err := asset("echarts.min.js")
	require.NoError(t, err)
	require.NotRegexp(t, `<(script|link|img)[^>]* (src|href)=`, strings.Replace(string(page), echarts, "", 1))
}

// render returns the page's DOM, without its scripts, after Chromium has run them.
func render(t *testing.T, write func(dir string) error) string {
	browser, err := exec.LookPath(cmp.Or(os.Getenv("FOGGARA_BROWSER"), "chromium"))
	if err != nil {
		require.Empty(t, os.Getenv("FOGGARA_BROWSER"), err)
		t.Skip("no chromium on PATH: install it, or set FOGGARA_BROWSER, to test the report in a browser")
	}
	dir := t.TempDir()
	require.NoError(t, write(dir))
	// Not t.TempDir, which fails the test if the browser's helpers still write there.
	profile, err := os.MkdirTemp("", "foggara-chromium-")
	require.NoError(t, err)
	defer os.RemoveAll(profile)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile,
		"--window-size=1300,1000", "--enable-logging=stderr", "--dump-dom",
	}
	// The sandbox starts neither as root, nor where AppArmor keeps user namespaces
	// from users, as on Ubuntu 24.04. The only page is the one written above.
	restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
	if os.Geteuid() == 0 || string(restricted) == "1\n" {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	page := url.URL{Scheme: "file", Path: filepath.ToSlash(filepath.Join(dir, PageFile))}
	cmd := exec.CommandContext(ctx, browser, append(args, page.String())...)
	var console strings.Builder
	cmd.Stderr, cmd.WaitDelay = &console, 30*time.Second
	dom, err := cmd.Output()
	require.NoError(t, err, console.String())
	require.NotContains(t, console.String(), ":CONSOLE", "a script error, or a load that the page's policy refused")
	return regexp.MustCompile(`(?s)<script.*?</script>`).ReplaceAllString(string(dom), "")
}

func TestBrowserDrawsEveryChart(t *testing.T) {
	dom := render(t, func(dir string) error { return Write(dir, sample()) })
	require.Contains(t, dom, `data-drawn="all"`)
	require.Contains(t, dom, `class="badge fail">Failed`)
	require.NotContains(t, dom, `<b id="markup">`)
	for _, text := range []string{"1,234,567", "Virtual clock.", "1 of 8 (12.5%)", "31.0 ms"} {
		require.Contains(t, dom, text)
	}
	for id, labels := range map[string][]string{
		"latency":      {"urgent", "bulk", "partition"},
		"distribution": {"urgent", "100%"},
		"reachability": {"partition"},
		"lag":          {"f0", "partition"},
		"tree0":        {"v0", "f0", "f1 (cut off)", "f2"},
		"upload":       {"lane", "f2"},
		"traffic":      {"sent", "f2"},
	} {
		chart := regexp.MustCompile(`(?s)id="` + id + `".*?</svg>`).FindString(dom)
		require.Contains(t, chart, "<path", id)
		for _, label := range labels {
			require.Contains(t, chart, ">"+label+"</text>", id)
		}
	}
}

func TestBrowserDrawsARunWithoutWorkloads(t *testing.T) {
	r := &Result{Passed: true, Seconds: 1, Events: []Event{}, Latency: []Latency{}, Trees: []Tree{}, Reachability: []Reachability{}, Nodes: []Node{}}
	dom := render(t, func(dir string) error { return Write(dir, r) })
	require.Contains(t, dom, `data-drawn="all"`)
	require.Contains(t, dom, `class="badge pass">Passed`)
}

func TestBrowserDrawsASweep(t *testing.T) {
	dom := render(t, func(dir string) error { return WriteSweep(dir, sampleSweep()) })
	require.Contains(t, dom, `data-drawn="all"`)
	require.NotContains(t, dom, `<b id="markup">`)
	require.Contains(t, dom, "31.0 ms (30.0 to never)")
	for _, m := range Shown() {
		chart := regexp.MustCompile(`(?s)id="` + m.Name + `".*?</svg>`).FindString(dom)
		require.Contains(t, chart, ">validators</text>", m.Name)
		require.Contains(t, chart, ">urgent, name = ", m.Name)
		require.Regexp(t, `<path d="M[\d. ]+L[\d. ]+" fill="none"[^>]* stroke="#0072b2"`, chart, m.Name)
	}
}
