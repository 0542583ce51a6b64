package tomlfile

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// The decoder looks for each key among those that it has seen, so these bound its time.
const (
	maxValues    = 40_000 // keys, tables and elements of lists
	maxTableKeys = 1024
	maxPathSize  = 256 // bytes, which also bounds the nesting
)

// indexer walks a document before it is decoded, and stops at the first key
// that has no place. The decoder's strict mode takes quadratic time for that.
type indexer struct {
	file     *File
	root     reflect.Type
	newlines []int          // offsets, ascending
	arrays   map[string]int // how many tables each array of tables has so far
	keys     map[string]int // how many keys each table has so far
	seen     map[string]bool
}

// place is where a value stands: its path for File, and that path's keys as written.
type place struct {
	path string
	key  []string
	line int
}

// index records the line of every key and array element. It leaves bad syntax to the decoder.
func (f *File) index(data []byte, root reflect.Type) (err error) {
	x := indexer{file: f, root: root, arrays: map[string]int{}, keys: map[string]int{}, seen: map[string]bool{}}
	for i, b := range data {
		if b == '\n' {
			x.newlines = append(x.newlines, i)
		}
	}
	var p unstable.Parser
	p.Reset(data)
	var table place
	for err == nil && p.NextExpression() {
		n := p.Expression()
		if n.Kind == unstable.KeyValue {
			err = x.keyValue(table, n)
			continue
		}
		if table, err = x.descend(place{}, n); err == nil && n.Kind == unstable.ArrayTable {
			x.arrays[table.path]++
			table.path = join(table.path, strconv.Itoa(x.arrays[table.path]-1))
			err = x.count(table)
		}
		f.lines[table.path] = table.line
	}
	return err
}

// descend returns the place of n's key inside at.
func (x *indexer) descend(at place, n *unstable.Node) (place, error) {
	for parts := n.Key(); parts.Next(); {
		if count := x.arrays[at.path]; count > 0 {
			at.path = join(at.path, strconv.Itoa(count-1))
		}
		table, part := at.path, string(parts.Node().Data)
		at = place{join(at.path, strings.ToLower(part)), append(slices.Clip(at.key), part), x.line(parts.Node())}
		if err := checkKey(x.root, at.key); err != nil {
			return at, x.file.at(at.line, err)
		}
		if !x.seen[at.path] {
			x.keys[table]++
		}
		if x.keys[table] > maxTableKeys {
			return at, x.file.at(at.line, fmt.Errorf("a table has more than %d keys: check that it is the right file", maxTableKeys))
		}
		if err := x.count(at); err != nil {
			return at, err
		}
	}
	return at, nil
}

// count refuses the value that makes a file too large or too deep.
func (x *indexer) count(at place) error {
	switch x.seen[at.path] = true; {
	case len(x.seen) > maxValues:
		return x.file.at(at.line, fmt.Errorf("the file has more than %d values: check that it is the right file", maxValues))
	case len(at.path) > maxPathSize:
		return x.file.at(at.line, fmt.Errorf("a key is longer than %d bytes, or nested too deeply", maxPathSize))
	}
	return nil
}

func (x *indexer) keyValue(table place, n *unstable.Node) error {
	at, err := x.descend(table, n)
	if err != nil {
		return err
	}
	// The decoder ignores letter case, and would let the later spelling win.
	if first, ok := x.file.lines[at.path]; ok {
		return x.file.at(at.line, fmt.Errorf("%s is already set on line %d: remove one of them", at.path, first))
	}
	return x.value(at, n.Value())
}

func (x *indexer) value(at place, n *unstable.Node) (err error) {
	x.file.lines[at.path] = at.line
	if t, _ := resolve(x.root, at.key); n.Kind == unstable.Integer {
		if err := checkInteger(t, string(n.Data)); err != nil {
			return x.file.at(at.line, err)
		}
	}
	for i, children := 0, n.Children(); err == nil && children.Next(); i++ {
		child, element := children.Node(), place{join(at.path, strconv.Itoa(i)), at.key, at.line}
		if child.Raw.Length > 0 {
			element.line = x.line(child)
		}
		if child.Kind == unstable.KeyValue {
			err = x.keyValue(at, child)
		} else if err = x.count(element); err == nil {
			err = x.value(element, child)
		}
	}
	return err
}

func (x *indexer) line(n *unstable.Node) int {
	before, _ := slices.BinarySearch(x.newlines, int(n.Raw.Offset))
	return before + 1
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
