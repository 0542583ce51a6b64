package report

import (
	"bytes"
	"encoding/csv"
	"slices"
	"strconv"
	"strings"
)

// table returns results.csv: a row for each run and channel. A run without a
// channel keeps one row, and a figure that does not exist is an empty cell.
func (s *Sweep) table() []byte {
	keys := slices.DeleteFunc(slices.Clone(s.Keys), func(key string) bool { return key == "seed" })
	header := append(slices.Clone(keys), "seed", "clock", "passed", "channel")
	for _, m := range Measures {
		header = append(header, m.Name)
	}
	rows := [][]string{append(header, "error")}
	for _, run := range s.Runs {
		channels := run.Channels
		if len(channels) == 0 {
			channels = []Figures{{}}
		}
		for _, c := range channels {
			var row []string
			for _, key := range keys {
				row = append(row, Text(run.Values[key]))
			}
			row = append(row, strconv.FormatUint(run.Seed, 10), s.Clock, strconv.FormatBool(run.Passed), c.Channel)
			for _, m := range Measures {
				cell := ""
				if value, ok := c.Figures[m.Name]; ok {
					cell = strconv.FormatFloat(value, 'f', -1, 64)
				}
				row = append(row, cell)
			}
			rows = append(rows, append(row, run.Error))
		}
	}
	for _, row := range rows {
		for i, cell := range row {
			// A spreadsheet would run such a cell as a formula.
			if strings.IndexAny(cell, "=+-@\t\r") == 0 {
				row[i] = "'" + cell
			}
		}
	}
	var out bytes.Buffer
	_ = csv.NewWriter(&out).WriteAll(rows) // a buffer does not fail
	return out.Bytes()
}
