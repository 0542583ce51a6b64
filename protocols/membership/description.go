package membership

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

const maxDescriptionFrame = MaxDescriptionSize + fieldOverhead

// description is the answer to joiners. It is framed once for each validator
// set, and shared by all who fetch it.
type description struct {
	text []byte

	mu     sync.Mutex
	set    []peerstore.Validator
	framed []byte
}

// SetDescription replaces Config.Description, with a text of at most MaxDescriptionSize.
func (s *Service) SetDescription(text []byte) {
	d := &s.description
	d.mu.Lock()
	defer d.mu.Unlock()
	d.text, d.framed = slices.Clone(text), nil
}

func (d *description) with(set []peerstore.Validator) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.framed != nil && slices.Equal(set, d.set) {
		return d.framed, nil
	}
	m := &pb.Description{Text: d.text, Validators: encodeSet(set)}
	if len(d.text) == 0 || proto.Size(m) > maxDescriptionFrame {
		m.Validators = nil
	}
	var framed bytes.Buffer
	if err := frame.Write(&framed, m); err != nil {
		return nil, err
	}
	d.set, d.framed = set, framed.Bytes()
	return d.framed, nil
}

// encodeSet frames each validator, so that a reader can stop at the bound, where a
// repeated field would be decoded whole.
func encodeSet(set []peerstore.Validator) (encoded []byte) {
	var out bytes.Buffer
	for _, v := range set {
		_ = frame.Write(&out, &pb.Validator{Key: v.Key.String(), Name: v.Name, Peer: []byte(v.Peer), Weight: v.Weight}) // a valid set is valid UTF-8
	}
	return out.Bytes()
}

func decodeSet(encoded []byte) (set []peerstore.Validator, err error) {
	for r := bytes.NewReader(encoded); r.Len() > 0 && len(set) <= peerstore.MaxValidators; {
		var m pb.Validator
		var v peerstore.Validator
		if err = frame.Read(r, &m, r.Len()); err == nil {
			v.Key, err = peerstore.ParseKey(m.Key)
		}
		if v.Name, v.Weight = m.Name, m.Weight; err == nil && len(m.Peer) > 0 {
			v.Peer, err = peer.IDFromBytes(m.Peer)
		}
		if err != nil {
			return nil, fmt.Errorf("validator %d of the peer's set: %w", len(set)+1, err)
		}
		set = append(set, v)
	}
	return set, peerstore.CheckValidators(set)
}
