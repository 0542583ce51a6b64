// Package setfile reads a validator set from the files that networks already
// publish, and tells them apart by content: a list with one key per line, a
// network.toml, a CometBFT genesis.json, and a reply to /validators.
//
// A set is read whole or not at all. An empty set, a key listed twice, a key
// that can be read two ways and a reply that lacks some of its pages are
// errors. Voting power is ignored. Errors give a line or a position and never
// quote a key, since a private key file may be given here by mistake.
package setfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// MaxSize is the length in bytes of the largest set file.
const MaxSize = 64 << 20

var (
	// ErrFormat is returned for a file that is damaged, empty or of no known kind.
	ErrFormat = errors.New("not a usable validator set")
	// ErrPartial is returned for a /validators reply that lacks some of its pages.
	ErrPartial = errors.New("the reply is not the whole validator set")

	errKeyFile = malformed("it is a key file: list the key that foggara key show prints for it")
)

// tomlLine matches the header of an array of tables or an assignment, but not padded base64.
var tomlLine = regexp.MustCompile(`(?m)^[ \t]*(\[\[|("[\w.-]+"|[\w.-]+)[ \t]*=[ \t]*["'\[])`)

// Load reads the set file at path; see Parse.
func Load(path, scheme string) ([]peerstore.Validator, error) {
	data, err := text.ReadFile(path, MaxSize)
	if err != nil {
		return nil, fmt.Errorf("reading the validator set: %w", err)
	}
	set, err := Parse(data, scheme)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

// Parse reads a set file and returns its validators in the file's order.
// scheme is that of the keys in a list that name none. If it is empty, their
// length picks among the built-in schemes.
func Parse(data []byte, scheme string) ([]peerstore.Validator, error) {
	if len(data) > MaxSize {
		return nil, malformed("it is larger than %d MiB: for a genesis file, first cut it down with jq 'del(.app_state)'", MaxSize>>20)
	}
	data, err := text.Decode(data)
	if err != nil {
		return nil, malformed("%w", err)
	}
	var set []peerstore.Validator
	switch start := bytes.TrimSpace(data); {
	case bytes.HasPrefix(start, []byte("{")):
		set, err = parseJSON(data)
	case tomlLine.Match(data):
		set, err = parseTOML(data)
	case bytes.Contains(data, []byte("-----BEGIN ")):
		err = errKeyFile
	case bytes.HasPrefix(start, []byte("[")):
		err = malformed("a JSON array is not a set file: list one key per line")
	case keytext.HasJSON(data):
		err = malformed("%w", keytext.ErrBeforeJSON)
	default:
		set, err = parseList(string(data), strings.ToLower(scheme))
	}
	if err != nil {
		return nil, err
	}
	if len(set) == 0 {
		return nil, malformed("it lists no validators")
	}
	if err := peerstore.CheckValidators(set); err != nil {
		return nil, err
	}
	return set, nil
}

// checkSize stops a parser before it does curve arithmetic for a set that will be refused.
func checkSize(validators int) error {
	if validators > peerstore.MaxValidators {
		return fmt.Errorf("%w: it has more than %d validators", peerstore.ErrInvalidSet, peerstore.MaxValidators)
	}
	return nil
}

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrFormat, fmt.Errorf(format, args...))
}
