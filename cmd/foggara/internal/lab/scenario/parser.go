package scenario

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/foggara/foggara/internal/tomlfile"
)

// parser reads values and keeps the first mistake, so that the code which
// uses it need not stop at each one.
type parser struct {
	*Scenario
	file     *tomlfile.File
	groups   map[string][]string // node names, regions, and the built-in groups
	axes     []Axis
	readFile func(name string) ([]byte, error)
	err      error
}

var tableNumber = regexp.MustCompile(`^(\w+)\.\d+`)

func (p *parser) fail(path, format string, args ...any) {
	// A swept value stands in the sweep, with or without the number of its table.
	for _, axis := range p.axes {
		for _, at := range []string{path, tableNumber.ReplaceAllString(path, "$1")} {
			if strings.HasPrefix(at+".", axis.Key+".") {
				path = "sweep." + axis.Key
			}
		}
	}
	if p.err == nil {
		p.err = p.file.Errorf(path, format, args...)
	}
}

func key(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

// optional parses a quantity, or returns nil if the file has none.
func optional[T any](p *parser, path string, raw any, parse func(string) (T, error)) *T {
	if raw == nil {
		return nil
	}
	text := fmt.Sprint(raw)
	if f, ok := raw.(float64); ok {
		text = strconv.FormatFloat(f, 'f', -1, 64)
	}
	v, err := parse(text)
	if err != nil {
		p.fail(path, "%s: %w", key(path), err)
	}
	return &v
}

func withDefault[T any](p *parser, path string, raw any, parse func(string) (T, error), fallback T) T {
	if v := optional(p, path, raw, parse); v != nil {
		return *v
	}
	return fallback
}

func (p *parser) time(path string, raw any, fallback time.Duration) time.Duration {
	return withDefault(p, path, raw, parseDuration, fallback)
}

func (p *parser) linkChange(path string, latency, jitter, loss any) linkChange {
	return linkChange{
		latency: optional(p, path+".latency", latency, parseDuration),
		jitter:  optional(p, path+".jitter", jitter, parseDuration),
		loss:    optional(p, path+".loss", loss, ParseLoss),
	}
}

func (p *parser) oneOf(path, raw string, choices ...string) string {
	if raw == "" {
		p.fail(path, "%s is missing: set it to one of %s", key(path), list(choices))
	} else if !slices.Contains(choices, fold(raw)) {
		p.fail(path, "%s is %q: use one of %s", key(path), raw, list(choices))
	}
	return fold(raw)
}

// keys refuses a table that lacks a needed key, or has one that means nothing
// for its kind. Both lists are separated by spaces.
func (p *parser) keys(path string, table any, kind, needed, allowed string) {
	all := strings.Fields(needed + " " + allowed)
	for field, value := range reflect.ValueOf(table).Fields() {
		name := field.Tag.Get("toml")
		switch {
		case value.IsZero() && slices.Contains(strings.Fields(needed), name):
			p.fail(path, "%s needs %s: add it", kind, name)
		case !value.IsZero() && !slices.Contains(all, name):
			p.fail(path+"."+name, "%s takes no %s: it takes %s", kind, name, list(all))
		}
	}
}

// selection resolves node names, ranges such as v0..v3, regions and groups to
// nodes, each once. A list that the file lacks stays nil.
func (p *parser) selection(path string, names []string) []string {
	if names != nil && len(names) == 0 {
		p.fail(path, "the list is empty: name at least one node")
	}
	var out []string
	for i, name := range names {
		nodes := p.groups[fold(name)]
		if first, last, ok := strings.Cut(fold(name), ".."); ok {
			a, b := slices.Index(p.nodes, fold(first)), slices.Index(p.nodes, fold(last))
			if a >= 0 && b >= a {
				nodes = p.nodes[a : b+1]
			}
		}
		if fold(name) == relay {
			p.fail(fmt.Sprint(path, ".", i), `relay stands alone, and only in a crash: write nodes = ["relay"] there, and name nodes elsewhere`)
		} else if len(nodes) == 0 {
			p.fail(fmt.Sprint(path, ".", i), "%q names no node: use a node of %s, a range such as v0..v3, a region, validators, followers or all", name, p.roster())
		}
		for _, node := range nodes {
			if !slices.Contains(out, node) {
				out = append(out, node)
			}
		}
	}
	return out
}

// validatorsOf is selection without the followers that a region or range holds.
func (p *parser) validatorsOf(path string, names []string) []string {
	for i, name := range names {
		if !slices.ContainsFunc(p.selection(path, names[i:i+1]), isValidator) {
			p.fail(fmt.Sprint(path, ".", i), "%q names no validator: followers cannot be used here", name)
		}
	}
	return slices.DeleteFunc(p.selection(path, names), func(node string) bool { return !isValidator(node) })
}

// twoEnds refuses a table whose from and to hold no pair of nodes.
func (p *parser) twoEnds(path string, from, to []string) {
	if len(from) == 1 && slices.Equal(from, to) {
		p.fail(path+".to", "from and to are both %s: name two different nodes", from[0])
	}
}

func isValidator(node string) bool { return strings.HasPrefix(node, "v") }

func (p *parser) roster() string {
	roster := fmt.Sprintf("v0..v%d", p.validators-1)
	if p.followers > 0 {
		roster += fmt.Sprintf(" and f0..f%d", p.followers-1)
	}
	return roster
}
