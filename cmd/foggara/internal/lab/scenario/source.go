package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/tomlfile"
)

// maxRuns bounds a sweep.
const maxRuns = 10_000

// Source is a scenario file with all that it refers to, so that another process can run it.
type Source struct {
	Name, Text string
	// Files holds the matrices, under the names that the scenario gives them.
	Files map[string]string
}

// Point picks one run of a Source. The zero Point is the only run of a file without a sweep.
type Point struct {
	// Choices has an index into the values of each swept key.
	Choices []int
	Repeat  int
}

// Experiment is a checked scenario file: every run of its sweep is possible.
type Experiment struct {
	Source
	// Swept is true if the file has a [sweep] table.
	Swept  bool
	Axes   []Axis
	Repeat int

	file  *tomlfile.File
	raw   file
	first *Scenario
	read  func(name string) ([]byte, error)
}

// Axis is a swept key and its values.
type Axis struct {
	Key    string
	Values []any
}

// Load reads and checks a scenario file, and the files that it names.
func Load(path string) (*Experiment, error) {
	data, err := tomlfile.Read(path)
	if err != nil {
		return nil, err
	}
	e, err := open(Source{Name: path, Text: string(data), Files: map[string]string{}})
	if err != nil {
		return nil, err
	}
	e.read = func(name string) ([]byte, error) {
		full := name
		if !filepath.IsAbs(name) {
			full = filepath.Join(filepath.Dir(path), name)
		}
		data, err := tomlfile.Read(full)
		if err == nil {
			data, err = text.Decode(data)
		}
		e.Files[name] = string(data)
		return data, err
	}
	points := e.Points()
	for i := 0; i < len(points); i += e.Repeat {
		s, err := e.At(points[i])
		if err != nil {
			return nil, err
		}
		if i == 0 {
			e.first = s
		}
	}
	return e, nil
}

// Plan returns a loaded experiment in words. The first line sums it up.
func (e *Experiment) Plan() []string {
	if !e.Swept {
		return e.first.Plan()
	}
	lines := []string{fmt.Sprintf("%s: a sweep of %d runs, %d for each point", e.first.name, len(e.Points()), e.Repeat)}
	for _, axis := range e.Axes {
		lines = append(lines, fmt.Sprintf("%s takes %v", axis.Key, axis.Values))
	}
	return slices.Concat(lines, []string{"its first run:"}, e.first.Plan())
}

// At returns one run. An error names the file and the line of the mistake.
func (s Source) At(point Point) (*Scenario, error) {
	e, err := open(s)
	if err != nil {
		return nil, err
	}
	return e.At(point)
}

func open(s Source) (e *Experiment, err error) {
	plain, err := text.Decode([]byte(s.Text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	s.Text = string(plain)
	e = &Experiment{Source: s, Repeat: 1}
	e.read = func(name string) ([]byte, error) { return []byte(s.Files[name]), nil }
	if e.file, err = tomlfile.Decode(s.Name, []byte(s.Text), &e.raw); err != nil {
		// A newer file most likely fails on a key that this version lacks.
		var stated struct{ Version int }
		if toml.Unmarshal([]byte(s.Text), &stated) == nil && stated.Version > fileVersion {
			return nil, fmt.Errorf("%w; the file has version %d: use a newer foggara", err, stated.Version)
		}
		return nil, err
	}
	e.Swept = e.file.Line("sweep") > 0 || e.raw.Sweep != nil
	return e, e.readSweep()
}

func (e *Experiment) readSweep() error {
	table := flatten(e.raw.Sweep)
	line := func(key string) int { return e.file.Line("sweep." + key) }
	runs := 1
	for _, key := range slices.SortedFunc(maps.Keys(table), func(a, b string) int { return cmp.Or(line(a)-line(b), cmp.Compare(a, b)) }) {
		values, _ := table[key].([]any)
		count := len(values)
		switch repeat, _ := table[key].(int64); {
		case key == "repeat" && repeat < 1:
			return e.file.Errorf("sweep.repeat", "repeat is how many seeds each point gets: write a number from 1")
		case key == "repeat":
			count = int(min(repeat, maxRuns+1))
			e.Repeat = count
		case key == "seed" && table["repeat"] != nil:
			return e.file.Errorf("sweep.seed", "repeat varies the seed already: remove one of the two")
		case count == 0 || strings.HasPrefix(key+".", "sweep."):
			return e.file.Errorf("sweep."+key, "%s needs a list of the values to try, as in validators = [4, 10]", key)
		default:
			seen := map[string]bool{}
			for _, value := range values {
				if seen[fmt.Sprint(value)] {
					return e.file.Errorf("sweep."+key, "%s has %v twice: remove one, and use repeat", key, value)
				}
				seen[fmt.Sprint(value)] = true
			}
			e.Axes = append(e.Axes, Axis{key, values})
		}
		if runs *= count; runs > maxRuns {
			return e.file.Errorf("sweep."+key, "the sweep has more than %d runs: try fewer values", maxRuns)
		}
	}
	return nil
}

// Points returns every run, with the last key and then the repeats varying fastest.
func (e *Experiment) Points() []Point {
	combinations := [][]int{nil}
	for _, axis := range e.Axes {
		var longer [][]int
		for _, choices := range combinations {
			for i := range axis.Values {
				longer = append(longer, append(slices.Clone(choices), i))
			}
		}
		combinations = longer
	}
	var points []Point
	for _, choices := range combinations {
		for repeat := range e.Repeat {
			points = append(points, Point{choices, repeat})
		}
	}
	return points
}

// Values returns the value of each swept key at a point.
func (e *Experiment) Values(point Point) map[string]any {
	values := map[string]any{}
	for i, axis := range e.Axes {
		values[axis.Key] = axis.Values[point.Choices[i]]
	}
	return values
}

// Label names a point by its values.
func (e *Experiment) Label(point Point) string {
	var parts []string
	for i, axis := range e.Axes {
		parts = append(parts, fmt.Sprintf("%s = %v", axis.Key, axis.Values[point.Choices[i]]))
	}
	return list(parts)
}

// At returns one run. An error names the file and the line of the mistake.
func (e *Experiment) At(point Point) (*Scenario, error) {
	var document map[string]any
	if err := toml.Unmarshal([]byte(e.Text), &document); err != nil {
		return nil, err
	}
	maps.DeleteFunc(document, func(key string, _ any) bool { return strings.EqualFold(key, "sweep") })
	raw, resolved := e.raw, []byte(e.Text)
	for i, axis := range e.Axes {
		err := assign(document, strings.Split(axis.Key, "."), axis.Values[point.Choices[i]])
		if err == nil {
			resolved, err = toml.Marshal(document)
		}
		if raw = (file{}); err == nil {
			// The cause alone, since the line is that of the rewritten text.
			if _, err = tomlfile.Decode(e.Name, resolved, &raw); err != nil {
				err = cmp.Or(errors.Unwrap(err), err)
			}
		}
		if err != nil {
			return nil, e.file.Errorf("sweep."+axis.Key, "%w", err)
		}
	}
	raw.Seed += uint64(point.Repeat)
	p := &parser{file: e.file, axes: e.Axes, readFile: e.read}
	s, err := p.parse(e.Name, &raw)
	switch {
	case err != nil && len(e.Axes) > 0:
		return nil, fmt.Errorf("%w (with %s)", err, e.Label(point))
	case err != nil:
		return nil, err
	}
	s.source = e.Source
	canonical, err := toml.Marshal(document)
	s.identity = fmt.Sprint(string(canonical), s.seed, e.Files[raw.Links.Matrix])
	return s, err
}

// assign sets the value at a path of keys. In a list of tables, a number picks
// one table, counted from 0, and any other key applies to them all.
func assign(within any, path []string, value any) error {
	if tables, isList := within.([]any); isList {
		if i, err := strconv.Atoi(path[0]); err == nil {
			if i < 0 || i >= len(tables) || len(path) == 1 {
				return fmt.Errorf("there are %d such tables, counted from 0: name one and its key, as in \"workload.0.size\"", len(tables))
			}
			tables, path = tables[i:i+1], path[1:]
		}
		var errs []error
		for _, table := range tables {
			errs = append(errs, assign(table, path, value))
		}
		return cmp.Or(errs...)
	}
	table, isTable := within.(map[string]any)
	if !isTable {
		return fmt.Errorf("%s is inside something that is no table: check the key", path[0])
	}
	key := path[0]
	for written := range table {
		if strings.EqualFold(written, key) {
			key = written
		}
	}
	if len(path) == 1 {
		table[key] = value
		return nil
	}
	if table[key] == nil {
		if slices.Contains([]string{"region", "workload", "event", "expect", "node", "faulty"}, key) {
			return fmt.Errorf("the scenario has no [[%s]] table to vary: add one", key)
		}
		table[key] = map[string]any{}
	}
	return assign(table[key], path[1:], value)
}
