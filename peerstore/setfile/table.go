package setfile

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	// space as a separator stands for any run of white space.
	space = ' '
	// minKeyText keeps a short name or a number from passing for a key of an unknown scheme.
	minKeyText = 32
)

var (
	separators = []rune{'\t', ';', ',', '|', space}

	number      = regexp.MustCompile(`^[-+]?\d[\d.,_' ]*([eE][-+]?\d+)?$`)
	nameHeader  = regexp.MustCompile(`name|moniker|label|^validator$`)
	powerHeader = regexp.MustCompile(`power|weight|stake|tokens`)
	shareHeader = regexp.MustCompile(`%|percent`)

	errManyKeys = errors.New("want one key on a line, and it has several")
)

// row is a line with exactly one key.
type row struct {
	number     int
	separator  rune
	cells      []string // without the empty ones at the end
	key        int      // its cell
	candidates []candidate
}

func split(line string, separator rune) (cells []string) {
	if separator == space {
		cells = strings.Fields(line)
	} else {
		r := csv.NewReader(strings.NewReader(strings.Trim(line, " ")))
		r.Comma, r.LazyQuotes, r.TrimLeadingSpace = separator, true, separator != '\t'
		cells, _ = r.Read() // with lazy quotes, no line is malformed
	}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// trimKey drops what is left over from jq, a spreadsheet or source code.
func trimKey(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"',;`, r) })
}

// parseRow takes the whole line as a key, or else the first separator that sets one apart.
func parseRow(line, scheme string, hasHeader bool) (row, error) {
	whole := trimKey(line)
	candidates, problem := parseKey(whole, scheme)
	if problem == nil && !hasHeader {
		return row{separator: space, cells: []string{whole}, candidates: candidates}, nil
	}
	for _, separator := range separators {
		if separator != space && !strings.ContainsRune(line, separator) {
			continue
		}
		r := row{separator: separator, cells: split(line, separator)}
		if separator == space && slices.ContainsFunc(r.cells, func(cell string) bool { return strings.HasSuffix(cell, ":") }) {
			break // a label or a scheme, which problem explains
		}
		for i, cell := range r.cells {
			if cell = trimKey(cell); len(cell) < minKeyText {
				continue
			}
			candidates, err := parseKey(cell, scheme)
			switch {
			case err != nil && !errors.Is(err, errNoKey):
				problem = err
			case err != nil:
			case r.candidates != nil:
				return r, errManyKeys
			default:
				r.key, r.candidates = i, candidates
			}
		}
		if r.candidates != nil {
			return r, nil
		}
	}
	if problem == nil {
		return row{separator: space, cells: []string{whole}, candidates: candidates}, nil
	}
	return row{}, problem
}

// parseHeader returns the names of the columns in lower case, or nil if line
// is not such a row. A validator whose key is damaged or missing must not pass for one.
func parseHeader(line, next, scheme string) []string {
	first, err := parseRow(next, scheme, true)
	if _, problem := parseRow(line, scheme, false); err != nil || problem == nil {
		return nil
	}
	header := split(strings.ToLower(line), first.separator)
	isData := func(cell string) bool {
		return number.MatchString(cell) || slices.ContainsFunc(strings.Fields(cell), func(word string) bool { return len(word) >= minKeyText })
	}
	if slices.ContainsFunc(header, isData) || len(header) <= first.key || header[first.key] == "" {
		return nil
	}
	// Without separators a lone name looks like a header, so it must say what it is.
	if bare := first.separator == space || len(header) == 1; bare && !strings.Contains(header[first.key], "key") && header[first.key] != "identity" {
		return nil
	}
	return header
}

// readColumns returns each row's name and power.
func readColumns(header []string, rows []row) ([]entry, error) {
	others := make([][]string, len(rows))
	for i, r := range rows {
		switch others[i] = slices.Delete(slices.Clone(r.cells), r.key, r.key+1); {
		case header != nil && (len(r.cells) > len(header) || r.key != rows[0].key):
			return nil, malformed("line %d does not have the columns of the first row: separate them by commas, and quote a value that has one", r.number)
		case header == nil && r.separator == space:
			// The words on one side of the key are one value.
			others[i] = slices.DeleteFunc([]string{strings.Join(r.cells[:r.key], " "), strings.Join(r.cells[r.key+1:], " ")}, func(s string) bool { return s == "" })
			for j := range others[i] {
				others[i][j] = trimKey(others[i][j])
			}
		}
	}
	if header != nil {
		header = slices.Delete(header, rows[0].key, rows[0].key+1)
	}
	name, power, err := findColumns(header, others)
	if err != nil {
		return nil, err
	}
	entries := make([]entry, len(rows))
	for i, r := range rows {
		e := &entries[i]
		e.place, e.Name, e.power = fmt.Sprint("line ", r.number), cell(others[i], name), cell(others[i], power)
		if power >= 0 && e.power == "" {
			return nil, malformed("line %d has no power, and other lines have", r.number)
		}
	}
	return entries, nil
}

// findColumns goes by the header, and else by which columns hold only numbers. -1 is none.
func findColumns(header []string, rows [][]string) (name, power int, err error) {
	var texts, numbers []int
	for column := range len(slices.MaxFunc(rows, func(a, b []string) int { return len(a) - len(b) })) {
		filled := func(row []string) bool { return cell(row, column) != "" }
		isText := func(row []string) bool { return filled(row) && !number.MatchString(cell(row, column)) }
		if slices.ContainsFunc(rows, isText) {
			texts = append(texts, column)
		} else if slices.ContainsFunc(rows, filled) {
			numbers = append(numbers, column)
		}
	}
	if header == nil && (len(texts) > 1 || len(numbers) > 1) {
		return 0, 0, malformed("its columns can be read in several ways: name them in a first row, as in name,key,power")
	}
	only := func(columns []int) int {
		if len(columns) != 1 {
			return -1
		}
		return columns[0]
	}
	if header == nil {
		return only(texts), only(numbers), nil
	}
	power = slices.IndexFunc(header, func(s string) bool { return powerHeader.MatchString(s) && !shareHeader.MatchString(s) })
	if !slices.Contains(texts, power) && !slices.Contains(numbers, power) {
		power = -1
	}
	return slices.IndexFunc(header, nameHeader.MatchString), power, nil
}

func cell(row []string, column int) string {
	if column < 0 || column >= len(row) {
		return ""
	}
	return row[column]
}
