// Package tomlfile reads the TOML files that users write. Decoding is strict,
// and every error is one line that names the file, the line and the remedy,
// also for mistakes that the caller finds after decoding.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/foggara/foggara/internal/text"
)

// MaxSize bounds a file. It has room for 1,000 of the longest validator keys.
const MaxSize = 8 << 20

// File knows on which line each value of a decoded file stands.
type File struct {
	name  string
	lines map[string]int
}

// Read returns the bytes of the file at path, refusing one above MaxSize.
func Read(path string) ([]byte, error) {
	data, err := text.ReadFile(path, MaxSize)
	if err == nil && len(data) > MaxSize {
		err = tooLarge(path)
	}
	return data, err
}

func tooLarge(name string) error {
	return fmt.Errorf("%s is larger than %d MiB: check that it is the right file", text.Clean(name), MaxSize>>20)
}

// Decode fills the struct that v points to from data, and refuses keys for
// which it has no field. Errors call the file name.
func Decode(name string, data []byte, v any) (*File, error) {
	if len(data) > MaxSize {
		return nil, tooLarge(name)
	}
	f := &File{name: text.Clean(name), lines: map[string]int{}}
	data, err := text.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	if err := f.index(data, reflect.TypeOf(v)); err != nil {
		return nil, err
	}
	if err := toml.Unmarshal(data, v); err != nil {
		return nil, f.explain(err, data, reflect.TypeOf(v))
	}
	return f, nil
}

// Check refuses what Decode would refuse of any type, so that data can be given
// to the library's own decoder. An error may quote a key, and never a value.
func Check(name string, data []byte) error {
	f := &File{name: text.Clean(name), lines: map[string]int{}}
	return f.index(data, reflect.TypeFor[any]())
}

// Errorf returns an error placed at a value. Its path is lower-case keys and
// array indexes joined by dots, as in "validators.2.key". A value that the file
// lacks is placed at the nearest table around it.
func (f *File) Errorf(path, format string, args ...any) error {
	return f.at(f.Line(path), fmt.Errorf(format, args...))
}

// Line returns the line of the value at path, as Errorf places it, or 0.
func (f *File) Line(path string) int {
	for {
		if line, ok := f.lines[path]; ok {
			return line
		}
		i := strings.LastIndexByte(path, '.')
		if i < 0 {
			return 0
		}
		path = path[:i]
	}
}

// placed keeps the cause for errors.Is while its text, which may quote the
// file, is made safe to print.
type placed struct {
	where string
	cause error
}

func (e *placed) Error() string { return e.where + ": " + text.Clean(e.cause.Error()) }
func (e *placed) Unwrap() error { return e.cause }

func (f *File) at(line int, err error) error {
	if line == 0 {
		return &placed{f.name, err}
	}
	return &placed{fmt.Sprintf("%s:%d", f.name, line), err}
}

// explain turns the decoder's error, which speaks of Go types, into the file's terms.
func (f *File) explain(err error, data []byte, root reflect.Type) error {
	bad, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return f.at(0, err)
	}
	line, column := bad.Position()
	// A map takes any valid document, so what only v refuses is a value's type.
	if t, depth := resolve(root, bad.Key()); depth > 0 && toml.Unmarshal(data, &map[string]any{}) == nil {
		return f.at(line, wrongType(t, bad.Key()[:depth]))
	}
	// The decoder would name the first byte of a character that a word processor put there.
	if r := runeAt(data, line, column); r >= utf8.RuneSelf {
		return f.at(line, fmt.Errorf("the character %U is not valid TOML here: retype the line with plain spaces and straight quotes", r))
	}
	return f.at(line, fmt.Errorf("not valid TOML (%s): write key = value once per key, with text in straight double quotes", strings.TrimPrefix(bad.Error(), "toml: ")))
}

// runeAt counts lines and the bytes in one from 1. It returns 0 where no character starts.
func runeAt(data []byte, line, column int) rune {
	for content := range bytes.Lines(data) {
		if line--; line == 0 && column >= 1 && column <= len(content) && utf8.RuneStart(content[column-1]) {
			r, _ := utf8.DecodeRune(content[column-1:])
			return r
		}
	}
	return 0
}
