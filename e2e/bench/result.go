package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// resultVersion is the version of the JSON that --json writes and --render reads.
const resultVersion = 1

// result is everything that one invocation measured.
type result struct {
	Version  int       `json:"version"`
	Machine  string    `json:"machine"`
	Settings settings  `json:"settings"`
	Figures  []figure  `json:"figures"`
	Targets  []verdict `json:"targets"`
	// Failures are the trials that gave no figure, and Retries a rival's failed attempts.
	Failures []string `json:"failures,omitempty"`
	Retries  []string `json:"retries,omitempty"`
}

// settings are the choices that the figures depend on.
type settings struct {
	Cases    []string      `json:"cases"`
	Runs     int           `json:"runs"`
	Duration time.Duration `json:"duration_ns"`
	Quick    bool          `json:"quick"`
}

// cell names a place in the table of a case.
type cell struct {
	Case   string `json:"case"`
	Row    string `json:"row"`
	Column string `json:"column"`
}

// figure is the samples of one cell, one for each run.
type figure struct {
	cell
	Median  float64   `json:"median"`
	Min     float64   `json:"min"`
	Max     float64   `json:"max"`
	Samples []float64 `json:"samples"`
}

func (r *result) add(at cell, sample float64) {
	i := slices.IndexFunc(r.Figures, func(f figure) bool { return f.cell == at })
	if i < 0 {
		i = len(r.Figures)
		r.Figures = append(r.Figures, figure{cell: at})
	}
	f := &r.Figures[i]
	f.Samples = append(f.Samples, sample)
	f.Median, f.Min, f.Max = median(f.Samples), slices.Min(f.Samples), slices.Max(f.Samples)
}

func (r *result) figure(at cell) (figure, bool) {
	for _, f := range r.Figures {
		if f.cell == at {
			return f, true
		}
	}
	return figure{}, false
}

// median returns a cell's median. It is NaN for a cell that was not measured,
// and so is everything computed from it.
func (r *result) median(caseName, row, column string) float64 {
	if f, ok := r.figure(cell{caseName, row, column}); ok {
		return f.Median
	}
	return math.NaN()
}

// axes returns the measured rows and columns of a case, in the order of its trials.
func (r *result) axes(c benchCase) (rows, columns []string) {
	for _, t := range c.trials(r.Settings.plan()) {
		for _, f := range r.Figures {
			if f.Case != c.name || f.Row != t.row {
				continue
			}
			if !slices.Contains(rows, f.Row) {
				rows = append(rows, f.Row)
			}
			if !slices.Contains(columns, f.Column) {
				columns = append(columns, f.Column)
			}
		}
	}
	return rows, columns
}

func median(samples []float64) float64 {
	s := slices.Sorted(slices.Values(samples))
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

// percentile uses the nearest rank, so the answer is one of the samples.
func percentile(samples []float64, p int) float64 {
	s := slices.Sorted(slices.Values(samples))
	return s[(len(s)*p+99)/100-1]
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (r *result) save(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

func loadResult(path string) (*result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r result
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("%s is not a result written by --json: %w", path, err)
	}
	if r.Version != resultVersion {
		return nil, fmt.Errorf("%s has version %d and this program reads version %d: measure again with --json", path, r.Version, resultVersion)
	}
	if err := r.Settings.validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &r, nil
}

func describeMachine() string {
	s := fmt.Sprintf("%d cores", runtime.GOMAXPROCS(0))
	if model := procField("/proc/cpuinfo", "model name"); model != "" {
		s += " (" + model + ")"
	}
	var kib float64
	if _, err := fmt.Sscan(procField("/proc/meminfo", "MemTotal"), &kib); err == nil {
		s += fmt.Sprintf(", %.0f GiB of memory", kib/(1<<20))
	}
	return fmt.Sprintf("%s, %s/%s, %s", s, runtime.GOOS, runtime.GOARCH, runtime.Version())
}

// procField returns "" where there is no /proc.
func procField(path, name string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	for lines := bufio.NewScanner(f); lines.Scan(); {
		if key, value, _ := strings.Cut(lines.Text(), ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
