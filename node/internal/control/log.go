package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/cascade"
)

type (
	logService        struct{ Backend }
	logRequest        = connect.Request[foggarav1.LogRequest]
	logStatusResponse = connect.Response[foggarav1.LogStatus]
)

func (s logService) Create(_ context.Context, req *connect.Request[foggarav1.LogCreateRequest]) (*logStatusResponse, error) {
	others, err := parsePeerIDs(req.Msg.Writers)
	if err != nil {
		return nil, err
	}
	self := s.Host.ID()
	others = slices.DeleteFunc(others, func(id peer.ID) bool { return id == self })
	return s.open(cascade.LogConfig{
		Name:        req.Msg.Name,
		Writers:     append([]peer.ID{self}, others...),
		Shared:      req.Msg.Shared,
		RetainBytes: req.Msg.RetainBytes,
	})
}

func (s logService) Follow(_ context.Context, req *connect.Request[foggarav1.LogFollowRequest]) (*logStatusResponse, error) {
	writers, err := parsePeerIDs(req.Msg.Writers)
	if err != nil {
		return nil, err
	}
	cfg := cascade.LogConfig{Name: req.Msg.Name, Writers: writers, Shared: req.Msg.Shared, RetainBytes: req.Msg.RetainBytes}
	known, ok := s.knownLog(cfg.Name)
	if len(writers) == 0 {
		if !ok {
			return nil, invalid("network.toml does not list log %.70q: name its writers, in order, with --writer", cfg.Name)
		}
		cfg.Writers = known.Writers
	}
	cfg.Shared = cfg.Shared || known.Shared
	if req.Msg.From != "" {
		var feeder peer.ID
		if cfg.From, feeder, err = parsePeerAddr(req.Msg.From); err != nil {
			return nil, err
		}
		if feeder == s.Host.ID() {
			return nil, invalid("a node cannot feed itself: give the multiaddr of another node")
		}
	}
	return s.open(cfg)
}

// knownLog returns what this node, or else its network, says about a log.
func (s logService) knownLog(name string) (cascade.LogConfig, bool) {
	if l, err := s.Logs.Log(name); err == nil {
		return l.Config(), true
	}
	for _, cfg := range s.NetworkLogs() {
		if cfg.Name == name {
			return cfg, true
		}
	}
	return cascade.LogConfig{}, false
}

// open gives a log that the node has skipped so far what it would have had at
// the start, above all its Verify function.
func (s logService) open(cfg cascade.LogConfig) (*logStatusResponse, error) {
	_, missing := s.Logs.Log(cfg.Name)
	if known, ok := s.knownLog(cfg.Name); ok && missing != nil && known.Writers[0] == cfg.Writers[0] {
		cfg.Verify, cfg.Retired, cfg.RetainBytes = known.Verify, known.Retired, cmp.Or(cfg.RetainBytes, known.RetainBytes)
		if cfg.From == nil {
			cfg.From = known.From
		}
	}
	l, err := s.Logs.Open(cfg)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(logStatus(l)), nil
}

func (s logService) log(name string) (*cascade.Log, error) {
	l, err := s.Logs.Log(name)
	if errors.Is(err, cascade.ErrNotFound) {
		return nil, connect.NewError(connect.CodeNotFound,
			fmt.Errorf("this node has no log %.70q: see foggara log list, or start with log create or log follow", name))
	}
	return l, err
}

// statusAfter does something to a log and answers with its status.
func (s logService) statusAfter(name string, action func(*cascade.Log) error) (*logStatusResponse, error) {
	l, err := s.log(name)
	if err == nil {
		err = action(l)
	}
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(logStatus(l)), nil
}

func (s logService) List(context.Context, *connect.Request[foggarav1.LogListRequest]) (*connect.Response[foggarav1.LogListResponse], error) {
	res := &foggarav1.LogListResponse{}
	for _, l := range s.Logs.Logs() {
		res.Logs = append(res.Logs, logStatus(l))
	}
	return connect.NewResponse(res), nil
}

func (s logService) Status(_ context.Context, req *logRequest) (*logStatusResponse, error) {
	return s.statusAfter(req.Msg.Name, func(*cascade.Log) error { return nil })
}

func (s logService) DropSlot(_ context.Context, req *connect.Request[foggarav1.LogDropSlotRequest]) (*logStatusResponse, error) {
	ids, err := parsePeerIDs([]string{req.Msg.PeerId})
	if err != nil {
		return nil, err
	}
	return s.statusAfter(req.Msg.Name, func(l *cascade.Log) error { return l.DropSlot(ids[0]) })
}

func (s logService) Promote(ctx context.Context, req *logRequest) (*logStatusResponse, error) {
	return s.statusAfter(req.Msg.Name, func(l *cascade.Log) error {
		_, err := l.Promote(ctx)
		return err
	})
}

func (s logService) Verify(ctx context.Context, req *logRequest) (*logStatusResponse, error) {
	return s.statusAfter(req.Msg.Name, func(l *cascade.Log) error {
		_, err := l.Verify(ctx)
		return err
	})
}

func (s logService) Prune(ctx context.Context, req *connect.Request[foggarav1.LogPruneRequest]) (*connect.Response[foggarav1.LogPruneResponse], error) {
	l, err := s.log(req.Msg.Name)
	if err != nil {
		return nil, err
	}
	p, err := l.Prune(ctx, req.Msg.To)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.LogPruneResponse{First: p.First, FreedBytes: p.Bytes, HeldBy: p.HeldBy.String(), HeldAt: p.HeldAt}), nil
}

func (s logService) Resync(ctx context.Context, req *logRequest) (*connect.Response[foggarav1.LogResyncResponse], error) {
	l, err := s.log(req.Msg.Name)
	if err != nil {
		return nil, err
	}
	r, err := l.Resync(ctx)
	if err != nil {
		return nil, err
	}
	// A client does not share the daemon's working directory.
	if abs, err := filepath.Abs(r.File); err == nil && r.File != "" {
		r.File = abs
	}
	return connect.NewResponse(&foggarav1.LogResyncResponse{Applied: r.Applied, Dropped: r.Dropped, File: validText(r.File)}), nil
}

func logStatus(l *cascade.Log) *foggarav1.LogStatus {
	s := l.Status()
	res := &foggarav1.LogStatus{
		Name: s.Name, Shared: s.Shared, Writers: peerStrings(l.Config().Writers),
		Role: s.Role.String(), State: s.State.String(), Reason: validText(s.Reason), Term: s.Term,
		First: s.First, Applied: s.Applied, Confirmed: s.Confirmed, Head: s.Head,
		Digest: s.Digest.String(), Bytes: s.Bytes, Feeder: s.Feeder.String(), Path: peerStrings(s.Path), Current: s.Current,
		Missed: s.Missed, Snapshot: s.Snapshots.Newest,
	}
	for _, slot := range s.Slots {
		res.Slots = append(res.Slots, &foggarav1.LogSlot{
			PeerId: slot.ID.String(), Applied: slot.Applied, Confirmed: slot.Confirmed,
			Connected: slot.Connected, Lapsed: slot.Lapsed,
		})
	}
	if s.Fault != "" {
		res.Warnings = append(res.Warnings, validText(s.Fault))
	}
	if s.Missed > s.Snapshots.Newest {
		res.Warnings = append(res.Warnings, fmt.Sprintf("it lacks records 1 to %d, which were pruned before it began, and holds no snapshot in their place", s.Missed))
	}
	for _, c := range s.Conflicts {
		res.Warnings = append(res.Warnings, validText(fmt.Sprintf("writer %s conflicts at LSN %d: %s", c.Writer, c.LSN, c.Reason)))
	}
	return res
}

func parsePeerIDs(texts []string) ([]peer.ID, error) {
	ids := make([]peer.ID, len(texts))
	for i, text := range texts {
		var err error
		if ids[i], err = peer.Decode(strings.TrimSpace(text)); err != nil {
			return nil, invalid("%.70q is not a peer ID: foggara id prints a node's, which looks like 12D3KooW", text)
		}
	}
	return ids, nil
}

func peerStrings(ids []peer.ID) []string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = id.String()
	}
	return texts
}
