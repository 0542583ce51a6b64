package setfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// maxSchemePrefix is the longest scheme name. Longer text before a colon is not shown in errors.
const maxSchemePrefix = 32

// candidate is a key that a line can mean, in one encoding.
type candidate struct {
	key      peerstore.Key
	encoding string
}

// parseList reads one key per line. About one Solana key in seventy is also a
// secp256k1 key in base64; such a line follows the rest of its file.
func parseList(file, scheme string) ([]peerstore.Validator, error) {
	type entry struct {
		line       int
		candidates []candidate
	}
	var entries []entry
	used := map[string]bool{} // by the lines that have one reading
	number := 0
	for line := range strings.Lines(file) {
		number++
		line, _, _ = strings.Cut(line, "#")
		// Quotes and commas are left over from jq, a spreadsheet or source code.
		line = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"',;`, r) })
		if line == "" {
			continue
		}
		if err := checkSize(len(entries) + 1); err != nil {
			return nil, err
		}
		candidates, err := parseLine(line, scheme)
		if err != nil {
			return nil, malformed("line %d: %w", number, err)
		}
		if len(candidates) == 1 {
			used[candidates[0].encoding] = true
		}
		entries = append(entries, entry{number, candidates})
	}

	set := make([]peerstore.Validator, len(entries))
	lines := map[peerstore.Key]int{}
	for i, e := range entries {
		var keys []peerstore.Key
		for _, c := range e.candidates {
			if used[c.encoding] {
				keys = append(keys, c.key)
			}
		}
		if len(keys) != 1 {
			return nil, malformed("line %d is a key both as base64 and as base58: give --scheme, or write it as scheme:hex", e.line)
		}
		if first, ok := lines[keys[0]]; ok {
			return nil, fmt.Errorf("%w: lines %d and %d have the same key: remove one", peerstore.ErrInvalidSet, first, e.line)
		}
		lines[keys[0]] = e.line
		set[i].Key = keys[0]
	}
	return set, nil
}

// parseLine returns at least one candidate, or an error.
func parseLine(line, scheme string) ([]candidate, error) {
	if prefix, rest, ok := strings.Cut(line, ":"); ok && len(prefix) <= maxSchemePrefix {
		scheme, line = strings.TrimSpace(prefix), strings.TrimSpace(rest)
	}
	if strings.ContainsFunc(line, unicode.IsSpace) || strings.ContainsAny(line, ",;") {
		return nil, errors.New("want one key and nothing else; start a comment with #")
	}
	var candidates []candidate
	var first error
	for _, reading := range keytext.Readings(line) {
		name := cmp.Or(scheme, keytext.PublicScheme(len(reading.Bytes)))
		if name == "" {
			first = cmp.Or(first, fmt.Errorf("as %s it has %d bytes, which fits no built-in scheme: check the key, or name its scheme",
				reading.Encoding, len(reading.Bytes)))
			continue
		}
		key, err := peerstore.NewKey(name, reading.Bytes)
		if err != nil {
			first = cmp.Or(first, fmt.Errorf("read as %s: %w", reading.Encoding, err))
			continue
		}
		candidates = append(candidates, candidate{key, reading.Encoding})
	}
	if candidates == nil {
		return nil, cmp.Or(first, errors.New("want a whole key in hex, padded base64 or base58"))
	}
	return candidates, nil
}
