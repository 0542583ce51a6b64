package scenario

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/foggara/foggara/internal/text"
)

// maxPlaces bounds a matrix. Public tables of pings between cities have about 250.
const maxPlaces = 1000

// matrix is a table of latencies between named places.
type matrix struct {
	places  []string
	latency map[pair]time.Duration
}

// parseMatrix reads a CSV file whose first row and first column name the same
// places. A cell that is empty takes the value of the way back.
func parseMatrix(name string, data []byte) (*matrix, error) {
	data, err := text.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	header, _, _ := bytes.Cut(bytes.TrimLeft(data, "\r\n"), []byte("\n"))
	r := csv.NewReader(bytes.NewReader(data))
	r.FieldsPerRecord, r.Comment = -1, '#'
	r.Comma = slices.MaxFunc([]rune(",;\t"), func(a, b rune) int {
		return bytes.Count(header, []byte{byte(a)}) - bytes.Count(header, []byte{byte(b)})
	})
	r.TrimLeadingSpace = r.Comma != '\t'
	m, rows := &matrix{latency: map[pair]time.Duration{}}, map[string]bool{}
	for {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if err := m.addRow(cells, rows, r.Comma); err != nil {
			line, _ := r.FieldPos(0)
			return nil, fmt.Errorf("%s:%d: %w", name, line, err)
		}
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s has no latencies: write a header that names the places, and a row for each", name)
	}
	mirror(m.latency)
	for between := range pairs(m.places, m.places) {
		if _, ok := m.latency[between]; !ok {
			return nil, fmt.Errorf("%s has no latency between %q and %q: fill in that cell", name, between.from, between.to)
		}
	}
	return m, nil
}

func (m *matrix) addRow(cells []string, rows map[string]bool, separator rune) error {
	for i := range cells {
		cells[i] = fold(cells[i])
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	switch {
	case len(cells) == 0:
		return nil
	case m.places == nil:
		m.places = cells[1:]
		if len(m.places) == 0 || len(m.places) > maxPlaces || slices.Contains(m.places, "") || len(slices.Compact(slices.Sorted(slices.Values(m.places)))) < len(m.places) {
			return fmt.Errorf("this is no header: start with any first cell, and then name up to %d places, each once", maxPlaces)
		}
		return nil
	case !slices.Contains(m.places, cells[0]):
		return fmt.Errorf("%q is not in the header: start each row with one of its places", cells[0])
	case rows[cells[0]]:
		return fmt.Errorf("%q has a row already: remove one", cells[0])
	case len(cells)-1 > len(m.places):
		return fmt.Errorf("%d latencies for %d places: remove the extra cells", len(cells)-1, len(m.places))
	}
	rows[cells[0]] = true
	for i, cell := range cells[1:] {
		if cell == "" || cell == "-" {
			continue
		}
		if separator == ';' {
			cell = strings.Replace(cell, ",", ".", 1)
		}
		if ms, err := strconv.ParseFloat(cell, 64); err == nil {
			cell = strconv.FormatFloat(ms, 'f', -1, 64) + "ms"
		}
		d, err := parseDuration(cell)
		if err != nil {
			return fmt.Errorf("%q, to %q, is no latency: write milliseconds, as in 42.5", cells[i+1], m.places[i])
		}
		m.latency[pair{cells[0], m.places[i]}] = d
	}
	return nil
}

// mirror gives each way that has no latency that of the way back.
func mirror(latency map[pair]time.Duration) {
	for between, d := range latency {
		if _, ok := latency[pair{between.to, between.from}]; !ok {
			latency[pair{between.to, between.from}] = d
		}
	}
}

// applyMatrix sets every link's latency from the file. A node's place is the one
// with its name, else with its region's, and without regions the next in turn.
func (p *parser) applyMatrix(raw *file) {
	data, err := p.readFile(raw.Links.Matrix)
	var m *matrix
	if err == nil {
		m, err = parseMatrix(raw.Links.Matrix, data)
	}
	if err != nil {
		p.fail("links.matrix", "%w", err)
		return
	}
	byNode := slices.ContainsFunc(m.places, func(place string) bool { return slices.Contains(p.nodes, place) })
	place := map[string]string{}
	for i, node := range p.nodes {
		switch {
		case slices.Contains(m.places, node):
			place[node] = node
		case slices.Contains(m.places, p.region[node]):
			place[node] = p.region[node]
		case slices.Contains(p.groups["sentries"], node):
		case len(raw.Regions) == 0 && !byNode:
			place[node] = m.places[i%len(m.places)]
			p.region[node] = place[node]
		default:
			p.fail("links.matrix", "%s names neither %s nor its region: add a row and a column for it", raw.Links.Matrix, node)
		}
	}
	p.placeSentries(place)
	p.placeSentries(p.region)
	for between, link := range p.links {
		if d, ok := m.latency[pair{place[between.from], place[between.to]}]; ok {
			if link.Latency = d; raw.Links.RoundTrip {
				link.Latency /= 2
			}
			p.links[between] = link
		}
	}
}
