package setfile

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// stream reads JSON of any length in bounded memory. encoding/json would hold
// a value whole in order to skip it; jsontext is its successor from Go 1.27 on.
type stream struct {
	*jsontext.Decoder
	in    io.Reader
	read  int64
	lines int // the line ends among the bytes read
	// failure is why Read failed, without the decoder's words around it.
	failure error
}

func newStream(in io.Reader) *stream {
	s := &stream{in: in}
	// Looking for repeated names would keep every name.
	s.Decoder = jsontext.NewDecoder(s, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return s
}

// Read feeds the decoder, as long as what it holds stays within MaxSize. It
// fills p, since the decoder scans an unfinished value again after each call.
func (s *stream) Read(p []byte) (n int, err error) {
	switch {
	case s.read > MaxJSONSize:
		err = malformed("it is larger than %d GiB: check that it is the right file", MaxJSONSize>>30)
	case s.read-s.InputOffset() > MaxSize:
		err = malformed("one value in it is larger than %d MiB: check that it is the right file", MaxSize>>20)
	}
	for more := 0; n < len(p) && err == nil; n += more {
		more, err = s.in.Read(p[n:])
	}
	if !errors.Is(err, io.EOF) {
		s.failure = cmp.Or(s.failure, err)
	}
	s.read += int64(n)
	s.lines += bytes.Count(p[:n], []byte("\n"))
	return n, err
}

// each calls element until the list or object that comes next has ended.
func (s *stream) each(element func() error) error {
	_, err := s.ReadToken()
	for err == nil && s.PeekKind() != ']' && s.PeekKind() != '}' {
		err = element()
	}
	if err == nil {
		_, err = s.ReadToken()
	}
	return err
}

// value reads the next value for keytext.Get.
func (s *stream) value() (any, error) {
	raw, err := s.ReadValue()
	if err != nil {
		return nil, err
	}
	if len(raw) > maxElementSize {
		return nil, malformed("one entry in it is larger than %d MiB: check that it is the right file", maxElementSize>>20)
	}
	return keytext.Unmarshal(raw)
}

// explain replaces the decoder's error, which quotes the file, by a line number.
func (s *stream) explain(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return cmp.Or(s.failure, err)
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		return io.ErrUnexpectedEOF
	}
	unread := s.UnreadBuffer()
	after := unread[min(max(syntax.ByteOffset-s.InputOffset(), 0), int64(len(unread))):]
	return malformed("line %d is not valid JSON", 1+s.lines-bytes.Count(after, []byte("\n")))
}
