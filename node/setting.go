package node

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/foggara/foggara/internal/size"
)

// minSize catches a size whose unit was forgotten.
const minSize = 1 << 10

// setting is one key of config.toml, tied to its field in one settings value.
type setting struct {
	key      string
	field    reflect.Value
	fallback reflect.Value // the default
	written  reflect.Type  // what the key decodes into: a pointer, nil if it is left out
	read     func(v *values, written any)
	show     func() string // see Setting.Value
}

// newSetting makes a setting that the file holds as a W. parse notes its mistakes in v.
func newSetting[W, T any](key string, field *T, fallback T, parse func(v *values, written W) T) setting {
	return setting{
		key: key, field: reflect.ValueOf(field).Elem(), fallback: reflect.ValueOf(fallback), written: reflect.TypeFor[*W](),
		read: func(v *values, written any) { *field = parse(v, *written.(*W)) },
		show: func() string { return showValue(reflect.ValueOf(*field)) },
	}
}

func showValue(value reflect.Value) string {
	if d, ok := value.Interface().(time.Duration); ok {
		return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
	}
	if value.Kind() != reflect.Slice {
		return fmt.Sprint(value)
	}
	if value.IsNil() {
		return ""
	}
	var items []string
	for _, item := range value.Seq2() {
		items = append(items, strconv.Quote(fmt.Sprint(item)))
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func (s setting) shownBy(show func() string) setting {
	s.show = show
	return s
}

func textSetting(key string, field *string, fallback string, parse func(string) (string, error)) setting {
	return newSetting(key, field, fallback, func(v *values, s string) string { return parseOne(v, key, s, parse) })
}

// listSetting tells an empty list from one that is left out, which is nil.
func listSetting[T any](key string, field *[]T, parse func(string) (T, error)) setting {
	return newSetting(key, field, nil, func(v *values, list []string) []T { return append([]T{}, parseList(v, key, list, parse)...) })
}

// boolSetting has a field that is true where the key differs from its default.
func boolSetting(key string, field *bool, fallback bool) setting {
	return newSetting(key, field, false, func(_ *values, b bool) bool { return b != fallback }).
		shownBy(func() string { return strconv.FormatBool(*field != fallback) })
}

func countSetting(key string, field *int, fallback int, least, most int64) setting {
	return newSetting(key, field, fallback, func(v *values, n int64) int {
		if n < least || n > most {
			v.check(key, fmt.Errorf("%s is %d: write a number from %d to %d", key, n, least, most))
		}
		return int(n)
	})
}

func timeSetting(key string, field *time.Duration, fallback, least time.Duration) setting {
	return newSetting(key, field, fallback, func(v *values, s scalar) time.Duration {
		d, err := time.ParseDuration(strings.ReplaceAll(s.text, " ", ""))
		if err != nil || d <= 0 {
			v.check(key, fmt.Errorf(`%s is %q: write a time above zero with its unit, as in "500ms", "30s" or "24h"`, key, s.text))
		}
		v.check(key, atLeast(key, d, least))
		return d
	})
}

func atLeast(key string, d, least time.Duration) error {
	if d != 0 && d < least {
		return fmt.Errorf("%s is %v, which is too short to work: write %v or more", key, d, least)
	}
	return nil
}

func sizeSetting[T int | int64 | uint64](key string, field *T, fallback T) setting {
	return newSetting(key, field, fallback, func(v *values, s scalar) T {
		n, err := size.Parse(s.text)
		if err != nil {
			v.check(key, fmt.Errorf("%s is %q: %w", key, s.text, err))
		} else if n < minSize {
			v.check(key, fmt.Errorf(`%s is only %d bytes: write at least %d, or add a unit as in "32MiB"`, key, n, minSize))
		}
		return T(n)
	}).shownBy(func() string { return size.Format(uint64(*field)) })
}

// scalar is a value that may be written with quotes or without.
type scalar struct{ text string }

func (s *scalar) UnmarshalText(text []byte) error {
	s.text = strings.Join(strings.Fields(string(text)), " ")
	return nil
}

// fileType returns the struct that the keys under prefix decode into. Each
// field is named by fieldName.
func fileType(table []setting, prefix string) reflect.Type {
	var fields []reflect.StructField
	for _, s := range table {
		rest, under := strings.CutPrefix(s.key, prefix)
		name, _, nested := strings.Cut(rest, ".")
		field := reflect.StructField{Name: fieldName(name), Type: s.written, Tag: reflect.StructTag(`toml:"` + name + `"`)}
		if !under || slices.ContainsFunc(fields, func(f reflect.StructField) bool { return f.Name == field.Name }) {
			continue
		}
		if nested {
			field.Type = fileType(table, prefix+name+".")
		}
		fields = append(fields, field)
	}
	return reflect.StructOf(fields)
}

func fieldName(key string) string { return strings.ToUpper(key) }

// readFrom takes the setting from a decoded file, and reports whether it is there.
func (s setting) readFrom(v *values, file reflect.Value) bool {
	for name := range strings.SplitSeq(s.key, ".") {
		file = file.FieldByName(fieldName(name))
	}
	if !file.IsNil() {
		s.read(v, file.Interface())
	}
	return !file.IsNil()
}
