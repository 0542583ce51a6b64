package keytext

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Unmarshal reads one JSON value for Get. Numbers keep their digits.
func Unmarshal(data []byte) (v any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&v)
	return v, err
}

// FieldName makes pub_key, pubKey and PubKey the same.
func FieldName(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// Get returns the value at the first of paths that has one, or nil. A path is
// field names as FieldName gives them, joined by dots.
func Get(v any, paths ...string) any {
	for _, path := range paths {
		found := v
		for name := range strings.SplitSeq(path, ".") {
			found = field(found, name)
		}
		if found != nil && found != "" {
			return found
		}
	}
	return nil
}

// field takes the lowest spelling of name if there are several, so that a file has one reading.
func field(v any, name string) any {
	object, _ := v.(map[string]any)
	best := ""
	for spelling := range object {
		if FieldName(spelling) == name && (best == "" || spelling < best) {
			best = spelling
		}
	}
	if best == "" {
		return nil
	}
	return object[best]
}

// Text is String of Get.
func Text(v any, paths ...string) string { return String(Get(v, paths...)) }

// String returns a string or a number as text, and "" for anything else.
func String(v any) string {
	if number, ok := v.(json.Number); ok {
		return number.String()
	}
	s, _ := v.(string)
	return s
}
