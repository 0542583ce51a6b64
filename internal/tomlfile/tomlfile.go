// Package tomlfile reads the TOML files that users write. Decoding is strict,
// and every error is one line that names the file, the line and the remedy,
// also for mistakes that the caller finds after decoding.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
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
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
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
	if err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(v); err != nil {
		return nil, f.explain(err, data, reflect.TypeOf(v))
	}
	if err := f.index(data); err != nil {
		return nil, err
	}
	return f, nil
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

var (
	wrongType  = regexp.MustCompile(`^cannot (decode TOML|store)`)
	outOfRange = regexp.MustCompile(`integer value (-?\d+) cannot be stored`)
)

// explain turns the decoder's error, which speaks of Go types, into the file's terms.
func (f *File) explain(err error, data []byte, root reflect.Type) error {
	var unknown *toml.StrictMissingError
	if errors.As(err, &unknown) && len(unknown.Errors) > 0 {
		line, _ := unknown.Errors[0].Position()
		return f.at(line, unknownKey(root, unknown.Errors[0].Key()))
	}
	var bad *toml.DecodeError
	if !errors.As(err, &bad) {
		return f.at(0, err)
	}
	line, column := bad.Position()
	message := strings.TrimPrefix(bad.Error(), "toml: ")
	if t, depth := resolve(root, bad.Key()); wrongType.MatchString(message) && depth > 0 {
		key := strings.Join(bad.Key()[:depth], ".")
		return f.at(line, fmt.Errorf("%s has the wrong type: write %s", key, shape(t, key)))
	}
	if number := outOfRange.FindStringSubmatch(message); number != nil {
		problem := "too large"
		if strings.HasPrefix(number[1], "-") {
			problem = "too small: write 0 or more"
		}
		return f.at(line, fmt.Errorf("the number %s is %s", number[1], problem))
	}
	// The decoder would name the first byte of a character that a word processor put there.
	if r := runeAt(data, line, column); r >= utf8.RuneSelf {
		return f.at(line, fmt.Errorf("the character %U is not valid TOML here: retype the line with plain spaces and straight quotes", r))
	}
	return f.at(line, fmt.Errorf("not valid TOML (%s): write key = value once per key, with text in straight double quotes", message))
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

func unknownKey(root reflect.Type, key []string) error {
	table, depth := resolve(root, key)
	if depth == len(key) {
		return fmt.Errorf("unknown key %q: remove it", strings.Join(key, "."))
	}
	name := strings.Join(key[:depth+1], ".")
	if _, top := resolve(root, key[depth:depth+1]); top == 1 {
		return fmt.Errorf("unknown key %q: move %s above the first [table]", name, key[depth])
	}
	var known []string
	for key := range fields(table) {
		known = append(known, key)
	}
	slices.Sort(known)
	return fmt.Errorf("unknown key %q: remove it, or use one of %s", name, strings.Join(known, ", "))
}

// resolve follows key through t as far as it goes, and says how far that was.
func resolve(t reflect.Type, key []string) (reflect.Type, int) {
	for i, part := range key {
		next, ok := fields(t)[strings.ToLower(part)]
		if !ok {
			return t, i
		}
		t = next
	}
	return t, len(key)
}

// fields returns the keys of a table, or of the tables in an array.
func fields(t reflect.Type) map[string]reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	keys := map[string]reflect.Type{}
	if t.Kind() != reflect.Struct {
		return keys
	}
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("toml"), ","); key != "" && key != "-" {
			keys[key] = field.Type
		}
	}
	return keys
}

// shape says how a value of type t is written.
func shape(t reflect.Type, key string) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	table := len(fields(t)) > 0
	switch kind := t.Kind(); {
	case kind == reflect.Slice && table:
		return "each one under its own [[" + key + "]]"
	case kind == reflect.Slice && t.Elem().Kind() == reflect.String:
		return `a list of quoted texts, as in ["a", "b"]`
	case kind == reflect.Slice:
		return "a list in square brackets"
	case table || kind == reflect.Map:
		return "its keys under [" + key + "]"
	case kind == reflect.Bool:
		return "true or false, without quotes"
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return "a whole number, without quotes"
	case kind == reflect.Float64:
		return "a number, without quotes"
	}
	return "text in double quotes"
}
