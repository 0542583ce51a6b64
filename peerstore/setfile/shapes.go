package setfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// shape is a place where a JSON file may list its validators.
type shape struct {
	// paths are field names as keytext.FieldName gives them. They pass through lists.
	paths []string
	// messages says that the list has a transaction's messages, of which only some make a validator.
	messages bool
}

// shapes are in order of precedence: the first that lists anything is the set.
var shapes = []shape{
	// CometBFT's and gno's genesis, replies, the tools of the Cosmos SDK and Solana, and our own.
	{paths: []string{"", "validators", "validatorset.validators", "current", "delinquent"}},
	{paths: []string{"appstate.ccvconsumer.provider.initialvalset", "appstate.ccvconsumer.initialvalset"}},
	{paths: []string{"appstate.staking.validators", "appstate.stake.validators"}},
	{messages: true, paths: []string{
		"appstate.genutil.gentxs.body.messages", "appstate.genutil.gentxs.value.msg", "appstate.gentxs.value.msg",
	}},
}

// wrappers are the fields that hold a whole document: JSON-RPC's, that of a
// reply to /genesis, and that of a genesis since Cosmos SDK 0.50.
var wrappers = []string{"result", "genesis", "consensus"}

// The spellings of a validator's fields.
var (
	typedKeyFields = []string{"consensuspubkey", "pubkey"}
	solanaFields   = []string{"identitypubkey", "nodepubkey"}
	nameFields     = []string{"name", "description.moniker", "moniker"}
	powerFields    = []string{"power", "votingpower", "weight", "activatedstake", "tokens", "value.amount", "delegation.amount"}
)

// read returns the validator that one element of the list stands for. ok is
// false for an element that is not in the set.
func (s shape) read(v any) (e entry, ok bool, err error) {
	if s.messages {
		if !strings.HasSuffix(keytext.Text(v, "@type", "type"), "CreateValidator") {
			return e, false, nil
		}
		if keytext.Get(v, "pubkey") == nil {
			v = keytext.Get(v, "msgcreatevalidator", "value") // Babylon's and amino's envelopes
		}
	}
	e.Name, e.power = keytext.Text(v, nameFields...), keytext.Text(v, powerFields...)
	switch identity, own := keytext.Text(v, solanaFields...), keytext.Text(v, "key"); {
	case keytext.Get(v, "jailed") == true, keytext.Get(v, "leaving") == true, !bonded(v), identity != "" && e.power == "0":
		return e, false, nil
	case len(e.Name) > peerstore.MaxNameSize:
		err = fmt.Errorf("its name is longer than %d bytes", peerstore.MaxNameSize)
	case identity != "":
		e.share = true
		e.Key, err = oneKey(identity, peerstore.Ed25519)
	case keytext.Get(v, typedKeyFields...) != nil:
		e.Key, err = typedKey(keytext.Get(v, typedKeyFields...))
	case strings.Contains(own, ":"):
		if e.Key, err = oneKey(own, ""); err == nil {
			e.Peer, err = pin(v)
		}
	default:
		if e.Key, err = typedKey(v); err != nil {
			err = errors.New("it has no pub_key")
		}
	}
	return e, true, err
}

// bonded reads the status of a Cosmos SDK validator. Anything else has none.
func bonded(v any) bool {
	key := keytext.Get(v, "consensuspubkey")
	_, amino := key.(string)
	switch status := strings.ToLower(keytext.Text(v, "status")); {
	case key == nil || status == "":
		return true
	case status == "2" || status == "3": // the numbers moved up by one when the key left bech32
		return amino == (status == "2")
	default:
		return strings.TrimPrefix(status, "bond_status_") == "bonded"
	}
}

func typedKey(v any) (peerstore.Key, error) {
	if s, ok := v.(string); ok {
		return oneKey(s, "")
	}
	key, err := keytext.FromJSON(v)
	if err != nil {
		return peerstore.Key{}, err
	}
	return key.Public()
}

// pin reads our own JSON. A listing also names the peers that are merely bound.
func pin(v any) (peer.ID, error) {
	if keytext.Get(v, "state") != nil && keytext.Get(v, "pinned") != true {
		return "", nil
	}
	return parsePin(keytext.Text(v, "peerid", "peer"))
}

func parsePin(s string) (peer.ID, error) {
	if s = strings.TrimSpace(s); s == "" {
		return "", nil
	}
	id, err := peer.Decode(s[:min(len(s), 256)]) // base58 takes quadratic time
	if err != nil {
		return "", errors.New("its peer is not a peer ID: copy the node's ID")
	}
	return id, nil
}
