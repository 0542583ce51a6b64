package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/foggara/foggara/internal/text"
)

// print writes a result: value with --json, else the rows as a table.
func (a *app) print(value any, rows ...[]string) error {
	if a.json {
		return writeJSON(a.stdout, value)
	}
	return writeTable(a.stdout, rows)
}

// printf writes a result: value with --json, else one line.
func (a *app) printf(value any, format string, args ...any) error {
	return a.print(value, row(fmt.Sprintf(format, args...)))
}

// notef writes one line of progress or advice to stderr.
func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, withCommand(text.Clean(fmt.Sprintf(format, args...))))
}

func writeJSON(w io.Writer, value any) error {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

// writeTable aligns the columns. Cells are cleaned, so they may come from peers.
func writeTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		clean := make([]string, len(cells))
		for i, cell := range cells {
			clean[i] = text.Clean(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(clean, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// row makes a row of a table from values of any type.
func row(cells ...any) []string {
	out := make([]string, len(cells))
	for i, cell := range cells {
		out[i] = fmt.Sprint(cell)
	}
	return out
}

// labelled makes one row per value, with the label on the first.
func labelled(label string, values []string) [][]string {
	rows := make([][]string, len(values))
	for i, value := range values {
		rows[i] = row(label, value)
		label = ""
	}
	return rows
}

// orDash fills an empty cell, so that the columns can still be split on spaces.
func orDash(cell string) string {
	if cell == "" {
		return "-"
	}
	return cell
}

// nonNil keeps an empty list or payload from becoming null in JSON.
func nonNil[S ~[]E, E any](s S) S {
	if s == nil {
		return S{}
	}
	return s
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
