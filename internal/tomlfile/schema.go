package tomlfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// The type that a file is decoded into says which keys and values it may have.

// checkKey refuses a key for which root has no place.
func checkKey(root reflect.Type, key []string) error {
	t, depth := resolve(root, key)
	known := slices.Sorted(maps.Keys(fields(t)))
	switch kind := element(t).Kind(); {
	case depth == len(key) || kind == reflect.Map || kind == reflect.Interface:
		return nil
	case len(known) == 0:
		return wrongType(t, key[:depth])
	}
	name := strings.Join(key[:depth+1], ".")
	if _, top := resolve(root, key[depth:depth+1]); top == 1 {
		return fmt.Errorf("unknown key %q: move %s above the first [table]", name, key[depth])
	}
	return fmt.Errorf("unknown key %.80q: remove it, or use one of %s", name, strings.Join(known, ", "))
}

// checkInteger refuses a number that is out of t's range.
func checkInteger(t reflect.Type, digits string) error {
	n, _ := strconv.ParseInt(digits, 0, 64) // the decoder refuses what this does
	switch v := reflect.Zero(element(t)); {
	case v.CanUint() && n < 0:
		return fmt.Errorf("the number %d is too small: write 0 or more", n)
	case v.CanUint() && v.OverflowUint(uint64(n)), v.CanInt() && v.OverflowInt(n):
		return fmt.Errorf("the number %d is too large", n)
	}
	return nil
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

// element is t without its pointers and lists.
func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}

// fields returns the keys of a table, or of the tables in an array.
func fields(t reflect.Type) map[string]reflect.Type {
	if t = element(t); t.Kind() != reflect.Struct {
		return nil
	}
	keys := map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("toml"), ","); key != "" && key != "-" {
			keys[key] = field.Type
		}
	}
	return keys
}

// wrongType says how the value of key, which is of type t, is written.
func wrongType(t reflect.Type, key []string) error {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, table, shape := strings.Join(key, "."), len(fields(t)) > 0, "text in double quotes"
	switch kind := t.Kind(); {
	case kind == reflect.Slice && table:
		shape = "each one under its own [[" + name + "]]"
	case kind == reflect.Slice && t.Elem().Kind() == reflect.String:
		shape = `a list of quoted texts, as in ["a", "b"]`
	case kind == reflect.Slice:
		shape = "a list in square brackets"
	case table || kind == reflect.Map:
		shape = "its keys under [" + name + "]"
	case kind == reflect.Bool:
		shape = "true or false, without quotes"
	case kind >= reflect.Int && kind <= reflect.Uint64:
		shape = "a whole number, without quotes"
	case kind == reflect.Float64:
		shape = "a number, without quotes"
	}
	return fmt.Errorf("%s has the wrong type: write %s", name, shape)
}
