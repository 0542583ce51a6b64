package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foggara/foggara/internal/text"
)

// maxResultSize bounds a result.json that is read back.
const maxResultSize = 256 << 20

// Read returns the result in a directory or a file. That of one run becomes a sweep without keys.
func Read(path string) (*Sweep, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, ResultFile)
	}
	data, err := text.ReadFile(path, maxResultSize)
	if err == nil && len(data) > maxResultSize {
		return nil, fmt.Errorf("%s is larger than %d MiB: check that it is the right file", path, maxResultSize>>20)
	} else if err != nil {
		return nil, fmt.Errorf("%w: name the --out directory of a testnet run, or its %s", err, ResultFile)
	}
	var sweep Sweep
	var single Result
	if data, err = text.Decode(data); err == nil {
		err = json.Unmarshal(data, &sweep)
	}
	if err == nil && sweep.Runs == nil {
		if err = json.Unmarshal(data, &single); err == nil && single.Nodes == nil {
			err = errors.New("it has neither runs nor nodes")
		}
	}
	switch {
	case sweep.Version > Version:
		return nil, fmt.Errorf("%s has version %d: use a newer foggara", path, sweep.Version)
	case err != nil:
		return nil, fmt.Errorf("%s is not the %s of a testnet run: %w", path, ResultFile, err)
	case sweep.Runs == nil:
		single.Clock = cmp.Or(single.Clock, RealClock)
		return single.AsSweep(), nil
	}
	return &sweep, nil
}

// Comparison sets two results side by side.
type Comparison struct {
	A        About        `json:"a"`
	B        About        `json:"b"`
	Keys     []string     `json:"keys"`
	Rows     []Difference `json:"rows"`
	Warnings []string     `json:"warnings"`
}

// Difference is one figure of one point. A side that lacks the point is left out.
type Difference struct {
	Values  map[string]any `json:"values"`
	Channel string         `json:"channel"`
	Measure Measure        `json:"measure"`
	A       *Spread        `json:"a,omitempty"`
	B       *Spread        `json:"b,omitempty"`
	// Ratio is B's median over A's.
	Ratio *float64 `json:"ratio,omitempty"`
}

// Name is the title of the comparison's page.
func (c *Comparison) Name() string { return c.A.Name + " and " + c.B.Name }

// RatioText writes the ratio, or a dash if there is none.
func (d Difference) RatioText() string {
	if d.Ratio == nil {
		return "-"
	}
	return fmt.Sprintf("%.2f", *d.Ratio)
}

// Compare matches the points that agree on the keys which both results vary.
func Compare(a, b *Sweep) *Comparison {
	c := &Comparison{A: a.About, B: b.About, Keys: slices.Clone(a.Keys), Rows: []Difference{}, Warnings: []string{}}
	var shared []string
	for _, key := range b.Keys {
		if slices.Contains(a.Keys, key) {
			shared = append(shared, key)
		} else {
			c.Keys = append(c.Keys, key)
		}
	}
	if a.Clock != b.Clock {
		c.Warnings = append(c.Warnings, fmt.Sprintf("A ran on the %s clock and B on the %s one, and only the real one counts CPU and disk.", a.Clock, b.Clock))
	}
	// Results with one channel each are about the same messages, however those were sent.
	anyChannel := a.hasOneChannel() && b.hasOneChannel()
	name := func(p Point) string {
		if anyChannel {
			return Label(shared, p.Values)
		}
		return p.Channel + " " + Label(shared, p.Values)
	}
	others := map[string][]Point{}
	for _, q := range b.Points {
		others[name(q)] = append(others[name(q)], q)
	}
	matched := map[string]bool{}
	for _, p := range a.Points {
		matched[name(p)] = true
		for _, q := range others[name(p)] {
			c.add(p, q)
		}
		if others[name(p)] == nil {
			c.add(p, Point{})
		}
	}
	for _, q := range b.Points {
		if !matched[name(q)] {
			c.add(Point{}, q)
		}
	}
	return c
}

func (s *Sweep) hasOneChannel() bool {
	return !slices.ContainsFunc(s.Points, func(p Point) bool { return p.Channel != s.Points[0].Channel })
}

func (c *Comparison) add(a, b Point) {
	values, channel := map[string]any{}, cmp.Or(a.Channel, b.Channel)
	maps.Copy(values, a.Values)
	maps.Copy(values, b.Values)
	if b.Channel != "" && b.Channel != channel {
		channel += " / " + b.Channel
	}
	for _, m := range Shown() {
		d := Difference{Values: values, Channel: channel, Measure: m, A: a.Spread(m), B: b.Spread(m)}
		if d.A != nil && d.B != nil && d.A.Median != nil && d.B.Median != nil && *d.A.Median > 0 {
			d.Ratio = new(*d.B.Median / *d.A.Median)
		}
		if d.A != nil || d.B != nil {
			c.Rows = append(c.Rows, d)
		}
	}
}

// Spread returns one figure of the point, or nil if it has none.
func (p Point) Spread(m Measure) *Spread {
	if s, ok := p.Figures[m.Name]; ok {
		return &s
	}
	return nil
}

// Describe writes a median, and the range around it if the seeds differ.
func (m Measure) Describe(s *Spread) string {
	if s == nil {
		return "-"
	}
	median, low, high := m.Format(s.Median), m.Format(s.Min), m.Format(s.Max)
	if low == high {
		return median
	}
	return fmt.Sprintf("%s (%s to %s)", median, strings.Fields(low)[0], strings.Fields(high)[0])
}
