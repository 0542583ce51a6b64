package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/foggara/foggara/internal/atomicfile"
)

const mainBlock = "figures"

// engineBlock has the cases beyond lanes and logs, which can be run and published by themselves.
const engineBlock = "engine figures"

// number prints about three significant digits.
func number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 1e6:
		return number(v/1e6) + "M"
	case size >= 1e4:
		return number(v/1e3) + "k"
	case size >= 100 || v == math.Trunc(v):
		return fmt.Sprintf("%.0f", v)
	default:
		return fmt.Sprintf("%.3g", v)
	}
}

// page collects Markdown.
type page struct{ strings.Builder }

func (p *page) paragraph(format string, args ...any) { fmt.Fprintf(p, format+"\n\n", args...) }

// table pads its columns so that it also reads well in a terminal.
func (p *page) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], len(text), 3)
		}
	}
	for n, row := range rows {
		for i, text := range row {
			fmt.Fprintf(p, "| %-*s ", widths[i], text)
		}
		p.WriteString("|\n")
		if n == 0 {
			for _, w := range widths {
				p.WriteString("| " + strings.Repeat("-", w) + " ")
			}
			p.WriteString("|\n")
		}
	}
	p.WriteString("\n")
}

func (p *page) list(heading string, items []string) {
	if len(items) > 0 {
		p.paragraph("### %s\n\n- %s", heading, strings.Join(items, "\n- "))
	}
}

// markdown renders the result, with a link to the chart if its file is named.
func (r *result) markdown(chart string) string {
	var p page
	p.paragraph("Measured on %s, with `--runs %d --duration %s`. A cell is the median, with the lowest and highest sample in brackets.",
		r.Machine, r.Settings.Runs, r.Settings.Duration)
	if r.Settings.Quick {
		p.paragraph("This is a smoke run on tiny networks. Its figures mean nothing.")
	}
	if chart != "" {
		p.paragraph("![Foggara beside its rivals; the tables below hold the same figures](%s)", chart)
	}
	for _, c := range r.Settings.selected() {
		if rows, columns := r.axes(c); len(rows) > 0 {
			p.paragraph("### %s\n\n%s", c.title, c.about(r.Settings.plan()))
			p.table(r.cells(c, rows, columns))
		}
	}

	targets := [][]string{{"Target", "Bound", "Measured", "Met"}}
	for _, v := range r.Targets {
		met := "**no**"
		if v.Met {
			met = "yes"
		}
		if v.Value != nil {
			targets = append(targets, []string{v.Name, v.Bound, v.measured(), met})
		}
	}
	if len(r.Targets) > 0 {
		p.paragraph("### Targets\n\n%d of %d are met. %d are not measured.", len(r.Targets)-len(r.misses()), len(r.Targets), len(r.Targets)-len(targets)+1)
		p.table(targets)
	}
	if wins, compared := r.rivalWins(); len(wins) > 0 {
		p.list("Where a rival wins", wins)
	} else if compared {
		p.paragraph("### Where a rival wins\n\nIn no measured case is a rival or the bare stream ahead of Foggara.")
	}
	p.list("Attempts of a rival that were repeated", r.Retries)
	p.list("Trials that failed", r.Failures)
	return p.String()
}

func (r *result) cells(c benchCase, rows, columns []string) [][]string {
	table := [][]string{append([]string{""}, columns...)}
	for _, row := range rows {
		line := []string{row}
		for _, column := range columns {
			f, ok := r.figure(cell{c.name, row, column})
			switch {
			case !ok:
				line = append(line, "")
			case f.Min == f.Max:
				line = append(line, number(f.Median))
			default:
				line = append(line, fmt.Sprintf("%s (%s to %s)", number(f.Median), number(f.Min), number(f.Max)))
			}
		}
		table = append(table, line)
	}
	return table
}

func isFoggara(row string) bool { return strings.HasPrefix(row, "Foggara") }
func isRate(column string) bool { return strings.Contains(column, "/s") }

// rivalWins lists every median that beats one of Foggara's. The bare stream is
// compared on its own transport; the rivals, which run on TCP, with both.
func (r *result) rivalWins() (wins []string, compared bool) {
	for _, p := range r.panels() {
		for _, ours := range p.bars {
			if !isFoggara(ours.Row) {
				continue
			}
			var ahead []string
			for _, f := range p.bars {
				if isFoggara(f.Row) || onOtherTransport(ours.Row, f.Row) {
					continue
				}
				compared = true
				if f.Median != ours.Median && (f.Median > ours.Median) == isRate(f.Column) {
					ahead = append(ahead, fmt.Sprintf("%s (%s)", f.Row, number(f.Median)))
				}
			}
			if len(ahead) > 0 {
				wins = append(wins, fmt.Sprintf("%s, \"%s\": %s (%s) is behind %s.", p.title, ours.Column, ours.Row, number(ours.Median), strings.Join(ahead, " and ")))
			}
		}
	}
	return wins, compared
}

func onOtherTransport(ours, theirs string) bool {
	for _, t := range transports {
		if theirs == bare(t).name {
			return !strings.HasPrefix(ours, foggara(t).name)
		}
	}
	return false
}

// rewrite replaces what stands between the markers of each block of a page that
// the result has a case for, and writes the chart beside it.
func (r *result) rewrite(path string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text, parts := string(old), map[string]*result{}
	for _, c := range r.Settings.selected() {
		block := cmp.Or(c.block, mainBlock)
		if parts[block] == nil {
			parts[block] = new(*r)
			parts[block].Settings.Cases = nil
		}
		parts[block].Settings.Cases = append(parts[block].Settings.Cases, c.name)
	}
	chart := strings.TrimSuffix(path, filepath.Ext(path)) + ".svg"
	for block, part := range parts {
		begin, end, link := "<!-- "+block+": begin -->", "<!-- "+block+": end -->", ""
		before, rest, begun := strings.Cut(text, begin)
		_, after, ended := strings.Cut(rest, end)
		if !begun || !ended {
			return fmt.Errorf("%s has no place for figures: add the lines %s and %s", path, begin, end)
		}
		if part.judge(); block == mainBlock {
			link = filepath.Base(chart)
		}
		text = before + begin + "\n\n" + part.markdown(link) + end + after
	}
	if part := parts[mainBlock]; part != nil {
		if err := atomicfile.Write(chart, []byte(part.chart()), 0o644); err != nil {
			return err
		}
	}
	return atomicfile.Write(path, []byte(text), 0o644)
}
