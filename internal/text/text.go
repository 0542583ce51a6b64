// Package text makes outside text safe to show, and files the same to read
// however they were saved.
package text

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Clean returns s as one line that a terminal or a log shows literally:
// whatever is not printable becomes a Go escape.
func Clean(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// ReadFile returns at most limit+1 bytes of a file, so that the caller can
// tell one that is too large, or endless, without holding it.
func ReadFile(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)+1))
}

// Decode returns a text file as UTF-8 with LF line ends and no byte order
// mark. It reads UTF-16 when a mark says so.
func Decode(b []byte) ([]byte, error) {
	b, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), b)
	if err != nil {
		return nil, errors.New("the file is not UTF-8 text: save it as UTF-8")
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(b, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n")), nil
}
