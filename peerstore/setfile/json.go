package setfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

const (
	// maxElementSize bounds the JSON of one validator or message.
	maxElementSize = 4 << 20
	// maxListed bounds the elements of a list, with those that are not in the set.
	maxListed = 16 * peerstore.MaxValidators
)

// notes are the paths of the single values that a document is read for.
var notes = []string{"chainid", "blockheight", "total", "pagination.total", "pagination.nextkey", "error", "message", "privkey"}

var documentStart = regexp.MustCompile(`^\s*(\{|\[\s*\{)`)

// isDocument reports whether a file starts with JSON that is more than a key.
func isDocument(head []byte) bool {
	if !documentStart.Match(head) {
		return false
	}
	first, _ := keytext.Unmarshal(head)
	key, _ := keytext.FromJSON(first)
	return key.Scheme == ""
}

// document is what one JSON value of a file holds: a genesis, or a page of a reply.
type document struct {
	lists []list         // one for each of shapes
	notes map[string]any // by path
}

type list struct {
	entries []entry
	listed  int   // with those left out
	err     error // it counts only if this list is the set
}

// parseJSON also takes all the pages of a reply one after another, as a server
// gives 100 validators in one.
func parseJSON(r io.Reader) (*contents, error) {
	in := newStream(r)
	found, listed := new(contents), 0
	var first, last *document
	for pages := 0; ; pages++ {
		page := &document{lists: make([]list, len(shapes)), notes: map[string]any{}}
		err := page.walk(in, "")
		if errors.Is(err, io.EOF) && in.failure == nil {
			break
		} else if err != nil {
			return nil, in.explain(err)
		}
		set, err := page.set()
		if err != nil {
			return nil, err
		}
		if first = cmp.Or(first, page); last != nil && !page.follows(last, first) {
			return nil, malformed("its JSON documents are not pages of one set: fetch every page with the same ?height=")
		}
		found.entries, listed, last = append(found.entries, set.entries...), listed+set.listed, page
		if len(found.entries) > peerstore.MaxValidators || max(listed, pages) > maxListed {
			return nil, errTooMany
		}
	}
	remedy := "fetch every page (?height=H&per_page=100&page=N) and append them to one file"
	if first.note("pagination.total")+last.note("pagination.nextkey") != "" {
		remedy = "ask for one page with ?pagination.limit=5000 (--page-limit 5000 or --limit 5000 on the command line), or append every page to one file"
	}
	switch total := first.total(); {
	case total > listed:
		return nil, fmt.Errorf("%w: it has %d of %d validators; %s", ErrPartial, listed, total, remedy)
	case last.note("pagination.nextkey") != "":
		return nil, fmt.Errorf("%w: it names a next page; %s", ErrPartial, remedy)
	case total != 0 && total < listed:
		return nil, malformed("it has %d validators and gives the total as %d: remove the repeated page", listed, total)
	case listed == 0:
		return nil, malformed("it lists no validators: if the application chooses them, use a reply to /validators")
	case len(found.entries) == 0:
		return nil, malformed("none of the %d that it lists is an active validator: use a reply to /validators", listed)
	}
	found.network = first.note("chainid")
	return found, nil
}

// walk reads the value at path, and skips whatever can hold nothing of interest.
func (d *document) walk(in *stream, path string) error {
	at := slices.IndexFunc(shapes, func(s shape) bool { return slices.Contains(s.paths, path) })
	inside := func(known string) bool { return path == "" || strings.HasPrefix(known, path+".") }
	leads := slices.ContainsFunc(notes, inside) || slices.ContainsFunc(shapes, func(s shape) bool { return slices.ContainsFunc(s.paths, inside) })
	switch kind := in.PeekKind(); {
	case slices.Contains(notes, path):
		value, err := in.value()
		if d.notes[path] == nil {
			d.notes[path] = value
		}
		return err
	case kind == '[' && at >= 0:
		return in.each(func() error { return d.lists[at].add(in, shapes[at]) })
	case kind == '[' && leads:
		return in.each(func() error { return d.walk(in, path) })
	case kind == '{' && leads:
		return in.each(func() error {
			token, err := in.ReadToken()
			if err != nil {
				return err
			}
			switch name := keytext.FieldName(token.String()); {
			case name == "":
				return in.SkipValue()
			case path == "" && slices.Contains(wrappers, name):
				return d.walk(in, "")
			default:
				return d.walk(in, strings.TrimPrefix(path+"."+name, "."))
			}
		})
	}
	return in.SkipValue()
}

// add reads one element. After a bad one it does no more curve arithmetic.
func (l *list) add(in *stream, s shape) error {
	if l.listed++; l.listed > maxListed || len(l.entries) > peerstore.MaxValidators {
		l.err = errTooMany
	}
	if l.err != nil {
		return in.SkipValue()
	}
	value, err := in.value()
	if err != nil {
		return err
	}
	e, ok, err := s.read(value)
	if e.place = fmt.Sprint("validator ", l.listed); err != nil {
		l.err = malformed("%s: %w", e.place, err)
	} else if ok {
		l.entries = append(l.entries, e)
	}
	return nil
}

// set returns the list that is the document's set, which may be empty.
func (d *document) set() (list, error) {
	if d.notes["privkey"] != nil {
		return list{}, errKeyFile
	}
	for _, l := range d.lists {
		if l.listed > peerstore.MaxValidators && l.err != nil {
			return l, errTooMany
		} else if len(l.entries) > 0 || l.err != nil {
			return l, l.err
		}
	}
	for _, failure := range []any{d.notes["error"], d.notes["message"]} {
		if failure != nil && failure != "" {
			return list{}, malformed("the reply is an error, so fetch it again: %.200s", text.Clean(fmt.Sprint(failure)))
		}
	}
	return slices.MaxFunc(d.lists, func(a, b list) int { return a.listed - b.listed }), nil
}

func (d *document) note(path string) string { return keytext.String(d.notes[path]) }

// total is the length of the whole list, or 0 if the document does not say.
func (d *document) total() int {
	total, _ := strconv.ParseUint(cmp.Or(d.note("total"), d.note("pagination.total")), 10, 31)
	return int(total)
}

// follows reports whether d can be the page after last. The Cosmos SDK gives the total only once.
func (d *document) follows(last, first *document) bool {
	if d.note("blockheight") != first.note("blockheight") {
		return false
	}
	if d.total() == 0 {
		return last.note("pagination.nextkey") != ""
	}
	return d.total() == first.total()
}
