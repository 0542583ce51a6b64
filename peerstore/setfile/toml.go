package setfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/foggara/foggara/peerstore"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/pelletier/go-toml/v2"
)

// parseTOML reads the [[validators]] of a network.toml and ignores the rest.
func parseTOML(data []byte) ([]peerstore.Validator, error) {
	var file struct {
		Validators []map[string]any `toml:"validators"`
	}
	if err := toml.Unmarshal(data, &file); err != nil {
		if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := decode.Position()
			return nil, malformed("line %d is not valid TOML, or is not part of a [[validators]] table", line)
		}
		return nil, malformed("it is not valid TOML with [[validators]] tables")
	}
	if err := checkSize(len(file.Validators)); err != nil {
		return nil, err
	}
	set := make([]peerstore.Validator, len(file.Validators))
	for i, table := range file.Validators {
		for _, field := range slices.Sorted(maps.Keys(table)) {
			if err := setField(&set[i], field, table[field]); err != nil {
				return nil, malformed("validator %d: %w", i+1, err)
			}
		}
	}
	return set, nil
}

// setField refuses an unknown field, since a misspelt "peer" would drop a pin.
func setField(v *peerstore.Validator, field string, value any) error {
	s, ok := value.(string)
	if !ok {
		return fmt.Errorf("want key, name and peer as strings, and %.40q is not one", field)
	}
	switch strings.ToLower(field) {
	case "name":
		v.Name = s
	case "key":
		key, err := peerstore.ParseKey(s)
		if err != nil {
			return errors.New("its key is not a public key written as scheme:hex")
		}
		v.Key = key
	case "peer":
		if s = strings.TrimSpace(s); s == "" {
			return nil
		}
		id, err := peer.Decode(s)
		if err != nil {
			return errors.New("its peer is not a peer ID: copy the one that foggara id prints")
		}
		v.Peer = id
	default:
		return fmt.Errorf("unknown field %.40q: the fields are key, name and peer", field)
	}
	return nil
}
