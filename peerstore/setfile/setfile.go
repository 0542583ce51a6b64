// Package setfile reads a validator set from the files that networks already
// publish, and tells them apart by content: a list or a table with one key per
// line, a network.toml, a genesis file, and what the tools of CometBFT, the
// Cosmos SDK, gno and Solana print. Any of them may be in gzip.
//
// A set is read whole or not at all. An empty set, a key listed twice, a key
// that can be read two ways and a reply that lacks some of its pages are
// errors. Errors give a line or a position and never quote a key, since a
// private key file may be given here by mistake.
package setfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
)

// Bounds on a set file. They apply to the unpacked bytes.
const (
	// MaxSize is the length in bytes of the largest file that is not JSON, and
	// of the longest string in one that is.
	MaxSize = 64 << 20
	// MaxJSONSize is the length in bytes of the largest JSON file, which is read as a stream.
	MaxJSONSize int64 = 4 << 30

	// headSize is how much of a file's start tells its kind.
	headSize = 64 << 10
)

var (
	// ErrFormat is returned for a file that is damaged, empty or of no known kind.
	ErrFormat = errors.New("not a usable validator set")
	// ErrPartial is returned for a reply that lacks some of its pages.
	ErrPartial = errors.New("the reply is not the whole validator set")

	errKeyFile = malformed("it is a key file: list its public key")
	errTooMany = fmt.Errorf("%w: it has more than %d validators", peerstore.ErrInvalidSet, peerstore.MaxValidators)
)

// tomlLine matches the header of an array of tables or an assignment, but not padded base64.
var tomlLine = regexp.MustCompile(`(?m)^[ \t]*(\[\[|("[\w.-]+"|[\w.-]+)[ \t]*=[ \t]*["'\[])`)

// File is what a set file holds.
type File struct {
	// Validators are in the file's order, with their voting power as Weight.
	Validators []peerstore.Validator
	// Network is a genesis file's chain ID or a network.toml's name, or empty.
	Network string
	// Warnings are what a person should check, one line each.
	Warnings []string
}

// ReadFile reads the set file at path; see Read.
func ReadFile(path, scheme string) (*File, error) { return load(path, scheme, true) }

// Read reads a set file. scheme is that of the keys in a list that name none.
// If it is empty, their length picks among the built-in schemes.
func Read(r io.Reader, scheme string) (*File, error) { return read(r, scheme, true) }

// Load is ReadFile for the validators alone, without weights.
func Load(path, scheme string) ([]peerstore.Validator, error) {
	return validatorsOf(load(path, scheme, false))
}

// Parse is Read for the validators alone, without weights.
func Parse(data []byte, scheme string) ([]peerstore.Validator, error) {
	return validatorsOf(read(bytes.NewReader(data), scheme, false))
}

func validatorsOf(file *File, err error) ([]peerstore.Validator, error) {
	if err != nil {
		return nil, err
	}
	return file.Validators, nil
}

func load(path, scheme string, weights bool) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the validator set: %w", err)
	}
	defer f.Close()
	file, err := read(f, scheme, weights)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func read(r io.Reader, scheme string, weights bool) (*File, error) {
	found, err := recognise(r, strings.ToLower(scheme))
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return found.file(weights)
	case errors.Is(err, encoding.ErrInvalidUTF8):
		return nil, malformed("%w", text.ErrNotText)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, malformed("it is cut short: fetch it again")
	case unreadable, errors.Is(err, ErrFormat), errors.Is(err, ErrPartial), errors.Is(err, peerstore.ErrInvalidSet):
		return nil, err
	}
	return nil, malformed("%w", err)
}

func recognise(r io.Reader, scheme string) (*contents, error) {
	packed := bufio.NewReader(r)
	magic, err := peek(packed, 2)
	if r = packed; string(magic) == "\x1f\x8b" {
		r, err = gzip.NewReader(packed)
	}
	if err != nil {
		return nil, err
	}
	in := bufio.NewReaderSize(text.NewReader(r), headSize)
	head, err := peek(in, headSize)
	if err != nil {
		return nil, err
	}
	if isDocument(head) {
		return parseJSON(in)
	}
	data, err := io.ReadAll(io.LimitReader(in, MaxSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > MaxSize:
		return nil, malformed("it is larger than %d MiB: check that it is the right file", MaxSize>>20)
	}
	switch data = text.UnixLines(data); {
	case bytes.Contains(head, []byte("ustar")) && bytes.IndexByte(head, 0) >= 0:
		return nil, malformed("it is a tar archive: unpack it, and give the file inside")
	case tomlLine.Match(data):
		return parseTOML(data)
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return nil, errKeyFile
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")):
		return nil, malformed("a JSON array of bare values is not a set file: list one key per line")
	}
	return parseList(string(data), scheme)
}

// peek returns up to n bytes. A shorter file is no error.
func peek(r *bufio.Reader, n int) ([]byte, error) {
	head, err := r.Peek(n)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head, err
}

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrFormat, fmt.Errorf(format, args...))
}
