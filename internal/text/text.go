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

// ErrNotText is returned by Decode.
var ErrNotText = errors.New("the file is not UTF-8 text: save it as UTF-8")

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

// NewReader reads a text file as UTF-8 with no byte order mark. It takes
// UTF-16 when a mark says so, and fails with encoding.ErrInvalidUTF8 on anything else.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(encoding.UTF8Validator))
}

// Decode returns what NewReader reads, with LF line ends.
func Decode(b []byte) ([]byte, error) {
	b, err := io.ReadAll(NewReader(bytes.NewReader(b)))
	if err != nil {
		return nil, ErrNotText
	}
	return UnixLines(b), nil
}

// UnixLines returns b with LF line ends.
func UnixLines(b []byte) []byte {
	return bytes.ReplaceAll(bytes.ReplaceAll(b, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}
