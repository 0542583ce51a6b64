package setfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/oasisprotocol/curve25519-voi/curve"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// maxLineSize bounds a line that is not a comment.
const maxLineSize = 16 << 10

// line is one that has more than a comment.
type line struct {
	number int
	text   string
}

// parseList reads one key per line, alone or among other columns.
func parseList(file, scheme string) (*contents, error) {
	lines, err := contentLines(file)
	if err != nil || len(lines) == 0 {
		return new(contents), err
	}
	var header []string
	if len(lines) > 1 {
		header = parseHeader(lines[0].text, lines[1].text, scheme)
	}
	if header != nil {
		lines = lines[1:]
	}
	if len(lines) > peerstore.MaxValidators {
		return nil, errTooMany
	}
	rows := make([]row, len(lines))
	for i, l := range lines {
		if header == nil {
			l.text = cutComment(l.text)
		}
		if rows[i], err = parseRow(l.text, scheme, header != nil); err != nil {
			if i == 0 && keytext.HasJSON([]byte(file)) {
				return nil, malformed("%w", keytext.ErrBeforeJSON)
			}
			if errors.Is(err, errNoKey) {
				return nil, malformed("line %d: %w; only one header row may lack a key, so put # before a title or a total", l.number, err)
			}
			return nil, malformed("line %d: %w", l.number, err)
		}
		rows[i].number = l.number
	}
	found := new(contents)
	if found.entries, err = readColumns(header, rows); err != nil {
		return nil, err
	}
	if err := chooseKeys(rows, found.entries); err != nil {
		return nil, err
	}
	if len(rows) == 1 && len(rows[0].cells) == 1 && header == nil && !quotedBase64.MatchString(lines[0].text) {
		return found, found.checkLone(rows[0].candidates[0], scheme)
	}
	return found, nil
}

var (
	// jsonKey matches a flat JSON object, which may be indented, or quoted for CSV.
	jsonKey = regexp.MustCompile(`\{\s*"[^{}]*\}`)
	// quotedBase64 is a public field that jq printed, and no secret key file.
	quotedBase64 = regexp.MustCompile(`"\S+="`)
	// Spreadsheets write rows of empty cells, and may name their separator.
	emptyLine = regexp.MustCompile(`^([\s"',;\p{Zs}]*(#.*)?|"?sep=."?)$`)
)

// contentLines also writes each key that is JSON as scheme:hex, on its first line.
func contentLines(file string) (lines []line, err error) {
	keys := 0
	file = jsonKey.ReplaceAllStringFunc(file, func(object string) string {
		if keys++; keys > 2*peerstore.MaxValidators || len(object) > maxLineSize {
			return object
		}
		v, _ := keytext.Unmarshal([]byte(strings.ReplaceAll(object, `""`, `"`)))
		key, err := keytext.FromJSON(v)
		if err != nil || key.Private {
			return object
		}
		return fmt.Sprintf("%s:%x%s", key.Scheme, key.Bytes, strings.Repeat("\n", strings.Count(object, "\n")))
	})
	number := 0
	for text := range strings.SplitSeq(file, "\n") {
		switch number++; {
		case text == "" || emptyLine.MatchString(text):
		case len(text) > maxLineSize:
			return nil, malformed("line %d is longer than %d KiB: list one key per line", number, maxLineSize>>10)
		case len(lines) > peerstore.MaxValidators:
			return nil, errTooMany
		default:
			lines = append(lines, line{number, text})
		}
	}
	return lines, nil
}

// cutComment ends a line at a # that is not inside quotes.
func cutComment(s string) string {
	quoted := false
	for i, c := range s {
		if quoted = quoted != (c == '"'); c == '#' && !quoted {
			return s[:i]
		}
	}
	return s
}

// chooseKeys fills in each row's key. About one Solana key in seventy is also
// a secp256k1 key in base64; such a line follows the rest of its file.
func chooseKeys(rows []row, entries []entry) error {
	used := map[string]bool{} // by the lines that have one reading
	for _, r := range rows {
		if len(r.candidates) == 1 {
			used[r.candidates[0].encoding] = true
		}
	}
	lines := map[peerstore.Key]int{}
	for i, r := range rows {
		keys := slices.DeleteFunc(r.candidates, func(c candidate) bool { return !used[c.encoding] })
		if len(keys) != 1 {
			return malformed("line %d is a key both as base64 and as base58: name the scheme, or write it as scheme:hex", r.number)
		}
		if first, ok := lines[keys[0].key]; ok {
			return fmt.Errorf("%w: lines %d and %d have the same key: remove one", peerstore.ErrInvalidSet, first, r.number)
		}
		lines[keys[0].key], entries[i].Key = r.number, keys[0].key
	}
	return nil
}

// checkLone guards against a secret key file, which is also one bare value of
// 32 bytes. A set is served to anybody. No tool writes such a secret in base58.
func (c *contents) checkLone(lone candidate, scheme string) error {
	if !lone.bare || lone.key.Scheme() != peerstore.Ed25519 || lone.encoding == keytext.Base58 {
		return nil
	}
	if _, err := curve.NewEdwardsPoint().SetCompressedY((*curve.CompressedEdwardsY)(lone.key.Bytes())); err != nil {
		return malformed("its one value is no Ed25519 public key, and may be a secret: list its public key")
	}
	if scheme == "" {
		c.warnings = append(c.warnings, "the file is one bare value, as a secret key file is, and a set is served to anybody: if it is public, write ed25519:HEX or name the scheme")
	}
	return nil
}
