package cascade

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
	"github.com/foggara/foggara/protocols/flow"
)

// Bounds on what a peer may send.
const (
	maxHello      = 16 << 10
	maxReply      = 256<<10 + chain.MaxLineage*chain.MaxSeal
	maxFetchReply = maxReply + chain.MaxBatch
	maxPath       = 64
	maxReferrals  = 32
	maxAddrs      = 8
	maxAddrSize   = 512
	maxIDSize     = 64
	maxManifests  = 8
)

func encodeIDs(ids []peer.ID) [][]byte {
	out := make([][]byte, len(ids))
	for i, id := range ids {
		out[i] = []byte(id)
	}
	return out
}

func decodeID(b []byte) (peer.ID, error) {
	if len(b) > maxIDSize {
		return "", errors.New("a peer ID is too long")
	}
	return peer.IDFromBytes(b)
}

func decodeIDs(raw [][]byte) (ids []peer.ID, err error) {
	for _, b := range raw {
		id, err := decodeID(b)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// parseBatchSeal reads exactly one batch's seal, or none from no bytes.
func parseBatchSeal(b []byte) (*chain.Seal, error) {
	if len(b) == 0 {
		return nil, nil
	}
	s, rest, err := chain.ParseSeal(b)
	if err == nil && (len(rest) > 0 || s.Kind != chain.KindBatch) {
		return nil, errors.New("not the seal of a batch")
	}
	return s, err
}

// parseStarts reads at most limit term starts.
func parseStarts(b []byte, limit int) ([]*chain.Seal, error) {
	if len(b) > limit*chain.MaxSeal {
		return nil, errors.New("too many term starts")
	}
	starts, err := chain.ParseSeals(b)
	for _, s := range starts {
		if s.Kind != chain.KindStart {
			return nil, errors.New("not a term start")
		}
	}
	return starts, err
}

// parseManifests skips what is none.
func parseManifests(raw [][]byte) (manifests []*snapshot.Manifest) {
	for _, b := range raw {
		if m, err := snapshot.Parse(b); err == nil {
			manifests = append(manifests, m)
		}
	}
	return manifests
}

// encodeNote marshals a message that has no string field, which cannot fail.
func encodeNote(m proto.Message) []byte {
	b, _ := proto.Marshal(m)
	return b
}

// request is a parsed Hello. None of it is verified.
type request struct {
	*pb.Hello
	from   peer.ID
	tip    *chain.Seal
	starts chain.Lineage
}

func parseRequest(from peer.ID, m *pb.Hello) (req request, err error) {
	req = request{Hello: m, from: from}
	if len(m.Log) != len(chain.Digest{}) {
		return req, errors.New("it names no log")
	}
	if req.starts, err = parseStarts(m.Starts, recentStarts); err != nil {
		return req, err
	}
	req.tip, err = parseBatchSeal(m.Tip)
	return req, err
}

// report is what a feeder says about itself. None of it is verified.
type report struct {
	path     []peer.ID
	rooted   bool
	tip      *chain.Seal
	snapshot *snapshot.Manifest
	prompt   bool
}

func parseReport(from peer.ID, m *pb.Report) (r report, err error) {
	if len(m.GetPath()) > maxPath {
		return r, errors.New("its path is too long")
	}
	if r.path, err = decodeIDs(m.GetPath()); err != nil {
		return r, err
	}
	if len(r.path) == 0 || r.path[len(r.path)-1] != from {
		return r, errors.New("its path does not end at itself")
	}
	r.rooted, r.prompt = m.GetRooted(), m.GetPrompt()
	r.snapshot, _ = snapshot.Parse(m.GetSnapshot()) // it may be of a later version
	r.tip, err = parseBatchSeal(m.GetTip())
	return r, err
}

// reply is a parsed Reply. None of it is verified.
type reply struct {
	from   peer.ID
	answer pb.Answer
	report
	starts    []*chain.Seal
	base      *chain.Seal
	referrals []peer.AddrInfo
	batch     []byte
	snapshots []*snapshot.Manifest // that it holds

	// A feeder that accepts a follower sends the records after at on stream.
	stream network.Stream
	at     flow.Prefix
}

func parseReply(from peer.ID, m *pb.Reply) (*reply, error) {
	r := &reply{from: from, answer: m.Answer, batch: m.Batch}
	var errs [3]error
	if m.Report != nil || m.Answer == pb.Answer_ANSWER_OK {
		r.report, errs[0] = parseReport(from, m.Report)
	}
	r.starts, errs[1] = parseStarts(m.Starts, chain.MaxLineage)
	r.base, errs[2] = parseBatchSeal(m.Base)
	r.snapshots = parseManifests(m.Snapshots[:min(len(m.Snapshots), maxManifests)])
	for _, ref := range m.Referrals[:min(len(m.Referrals), maxReferrals)] {
		id, err := decodeID(ref.GetId())
		if err != nil {
			return nil, err
		}
		info := peer.AddrInfo{ID: id}
		for _, b := range ref.GetAddrs()[:min(len(ref.GetAddrs()), maxAddrs)] {
			// An address of a kind that this release does not know is no fault.
			if addr, err := multiaddr.NewMultiaddrBytes(b); err == nil && len(b) <= maxAddrSize {
				info.Addrs = append(info.Addrs, addr)
			}
		}
		r.referrals = append(r.referrals, info)
	}
	return r, errors.Join(errs[:]...)
}

var refusals = map[pb.Answer]string{
	pb.Answer_ANSWER_UNKNOWN_LOG: "does not have this log",
	pb.Answer_ANSWER_BEHIND:      "has fewer records than this node",
	pb.Answer_ANSWER_PRUNED:      "has pruned the next record",
	pb.Answer_ANSWER_DISAGREE:    "says that it has another history",
	pb.Answer_ANSWER_FULL:        "has as many followers as it may",
	pb.Answer_ANSWER_LOOP:        "gets the log through this node, or is too deep in the tree",
	pb.Answer_ANSWER_UNAVAILABLE: "is diverged or busy, or its disk failed",
	pb.Answer_ANSWER_INVALID:     "did not understand the request",
}

// refusal returns nil if the request was accepted.
func (r *reply) refusal() error {
	if r.answer == pb.Answer_ANSWER_OK {
		return nil
	}
	if why, ok := refusals[r.answer]; ok {
		return fmt.Errorf("%s %s", r.from, why)
	}
	return fmt.Errorf("%s refused with code %d", r.from, r.answer)
}
