package tomlfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// indexer walks a document that the decoder has accepted.
type indexer struct {
	file     *File
	newlines []int          // offsets, ascending
	arrays   map[string]int // how many tables each array of tables has so far
}

// index records the line of every key and array element.
func (f *File) index(data []byte) error {
	x := indexer{file: f, arrays: map[string]int{}}
	for i, b := range data {
		if b == '\n' {
			x.newlines = append(x.newlines, i)
		}
	}
	var p unstable.Parser
	p.Reset(data)
	table := ""
	for p.NextExpression() {
		switch n := p.Expression(); n.Kind {
		case unstable.KeyValue:
			if err := x.keyValue(table, n); err != nil {
				return err
			}
		case unstable.Table, unstable.ArrayTable:
			var line int
			table, line = x.path("", n)
			if n.Kind == unstable.ArrayTable {
				x.arrays[table]++
				table = join(table, strconv.Itoa(x.arrays[table]-1))
			}
			f.lines[table] = line
		}
	}
	return p.Error()
}

// path returns the full path and the line of n's key.
func (x *indexer) path(path string, n *unstable.Node) (string, int) {
	line := 0
	for parts := n.Key(); parts.Next(); {
		if count := x.arrays[path]; count > 0 {
			path = join(path, strconv.Itoa(count-1))
		}
		path = join(path, strings.ToLower(string(parts.Node().Data)))
		line = x.line(parts.Node())
	}
	return path, line
}

func (x *indexer) keyValue(table string, n *unstable.Node) error {
	path, line := x.path(table, n)
	// The decoder ignores letter case, and would let the later spelling win.
	if first, ok := x.file.lines[path]; ok {
		return x.file.at(line, fmt.Errorf("%s is already set on line %d: remove one of them", path, first))
	}
	x.file.lines[path] = line
	return x.value(path, n.Value())
}

func (x *indexer) value(path string, n *unstable.Node) error {
	for i, children := 0, n.Children(); children.Next(); i++ {
		var err error
		if child := children.Node(); child.Kind == unstable.KeyValue {
			err = x.keyValue(path, child)
		} else {
			element := join(path, strconv.Itoa(i))
			if child.Raw.Length > 0 {
				x.file.lines[element] = x.line(child)
			}
			err = x.value(element, child)
		}
		if err != nil {
			return err
		}
	}
	return nil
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
