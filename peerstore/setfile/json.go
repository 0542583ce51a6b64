package setfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// document is a genesis file or a reply to /validators, or a wrapper around one.
type document struct {
	Validators members     `json:"validators"`
	Height     json.Number `json:"block_height"`
	Total      json.Number `json:"total"`
	Pagination struct {
		Total   json.Number `json:"total"`
		NextKey string      `json:"next_key"`
	} `json:"pagination"` // the Cosmos SDK's REST API

	Result    *document `json:"result"`    // JSON-RPC
	Genesis   *document `json:"genesis"`   // a reply to /genesis
	Consensus *document `json:"consensus"` // genesis since Cosmos SDK 0.50

	Error   any             `json:"error"`
	Private json.RawMessage `json:"priv_key"`
}

type member struct {
	Key  keytext.Typed `json:"pub_key"`
	Name string        `json:"name"`
}

// members stops decoding one past the largest set, so that a file of empty
// objects does not grow to many times its size in memory.
type members []member

func (m *members) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, err := decoder.Token(); err != nil || open != json.Delim('[') {
		return json.Unmarshal(data, (*[]member)(m)) // null, or an error
	}
	for *m = (members{}); decoder.More() && len(*m) <= peerstore.MaxValidators; {
		var next member
		if err := decoder.Decode(&next); err != nil {
			return err
		}
		*m = append(*m, next)
	}
	return nil
}

// parseJSON also takes all the pages of a reply one after another, as CometBFT
// serves at most 100 validators in one.
func parseJSON(data []byte) ([]peerstore.Validator, error) {
	var set []peerstore.Validator
	var first, page *document
	decoder := json.NewDecoder(bytes.NewReader(data))
	for {
		next := new(document)
		err := decoder.Decode(next)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, malformed("%w", keytext.JSONError(data, err))
		}
		if page, err = next.unwrap(); err != nil {
			return nil, err
		}
		first = cmp.Or(first, page)
		if page != first && (page.total() == 0 || page.total() != first.total() || page.Height != first.Height) {
			return nil, malformed("its JSON documents are not pages of one set: fetch every page with the same ?height=")
		}
		if err := checkSize(len(set) + len(page.Validators)); err != nil {
			return nil, err
		}
		for _, m := range page.Validators {
			key, err := m.key()
			if err != nil {
				return nil, malformed("validator %d: %w", len(set)+1, err)
			}
			set = append(set, peerstore.Validator{Key: key, Name: m.Name})
		}
	}
	const remedy = "fetch every page (?height=H&per_page=100&page=N) and append them to one file"
	switch total := int64(len(set)); {
	case page.total() > total:
		return nil, fmt.Errorf("%w: it has %d of %d validators; %s", ErrPartial, total, page.total(), remedy)
	case page.Pagination.NextKey != "":
		return nil, fmt.Errorf("%w: it names a next page; %s", ErrPartial, remedy)
	case page.total() != 0 && page.total() < total:
		return nil, malformed("it has %d validators and gives the total as %d: remove the repeated page", total, page.total())
	case total == 0:
		return nil, malformed("it lists no validators: if the application chooses them, use a reply to /validators")
	}
	return set, nil
}

// unwrap returns the document inside d that has the validators.
func (d *document) unwrap() (*document, error) {
	for {
		inner := cmp.Or(d.Result, d.Genesis, d.Consensus)
		switch {
		case d.Private != nil:
			return nil, errKeyFile
		case d.Error != nil && d.Error != "":
			return nil, malformed("the reply is an error, so fetch it again: %.200s", text.Clean(fmt.Sprint(d.Error)))
		case len(d.Validators) > 0 || inner == nil:
			return d, nil
		}
		d = inner
	}
}

// total is the size of the whole set, or 0 if the document does not say.
func (d *document) total() int64 {
	total, _ := cmp.Or(d.Total, d.Pagination.Total).Float64()
	return int64(min(max(total, 0), 1<<32))
}

func (m member) key() (peerstore.Key, error) {
	scheme, public, private, err := m.Key.Decode()
	if err != nil {
		return peerstore.Key{}, fmt.Errorf("pub_key: %w", err)
	}
	if private {
		return peerstore.Key{}, errors.New("its pub_key is a private key")
	}
	return peerstore.NewKey(scheme, public)
}
