package node

import (
	"context"
	"errors"
	"math"
	"time"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/node/internal/bans"
)

// adminService is the part of the control API that speaks to the Node itself,
// which package control cannot name.
type adminService struct{ node *Node }

// withCode gives an error of the Node its code in the API.
func withCode(err error) error {
	code := connect.CodeFailedPrecondition
	switch {
	case errors.Is(err, ErrBanTarget):
		code = connect.CodeInvalidArgument
	case errors.Is(err, ErrNotBanned), errors.Is(err, ErrNotConnected):
		code = connect.CodeNotFound
	case errors.Is(err, bans.ErrFull):
		code = connect.CodeResourceExhausted
	}
	return connect.NewError(code, err)
}

func respond[M any](m *M, err error) (*connect.Response[M], error) {
	if err != nil {
		return nil, withCode(err)
	}
	return connect.NewResponse(m), nil
}

func (s adminService) Disconnect(_ context.Context, req *connect.Request[foggarav1.DisconnectRequest]) (*connect.Response[foggarav1.DisconnectResponse], error) {
	id, err := parsePeerID(req.Msg.PeerId)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	return respond(&foggarav1.DisconnectResponse{}, s.node.Disconnect(id))
}

func (s adminService) Ban(_ context.Context, req *connect.Request[foggarav1.BanRequest]) (*connect.Response[foggarav1.BanEntry], error) {
	length := math.Ceil(req.Msg.Seconds * float64(time.Second))
	if valid := length >= 0 && length < math.MaxInt64; !valid {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("seconds must be positive and under 290 years, or 0 for no end"))
	}
	ban, err := s.node.Ban(req.Msg.Target, time.Duration(length))
	return respond(banEntry(ban), err)
}

func (s adminService) Unban(_ context.Context, req *connect.Request[foggarav1.UnbanRequest]) (*connect.Response[foggarav1.UnbanResponse], error) {
	return respond(&foggarav1.UnbanResponse{}, s.node.Unban(req.Msg.Target))
}

func (s adminService) ListBans(context.Context, *connect.Request[foggarav1.ListBansRequest]) (*connect.Response[foggarav1.ListBansResponse], error) {
	res := &foggarav1.ListBansResponse{}
	for _, ban := range s.node.Bans() {
		res.Bans = append(res.Bans, banEntry(ban))
	}
	return connect.NewResponse(res), nil
}

func banEntry(ban Ban) *foggarav1.BanEntry {
	entry := &foggarav1.BanEntry{Target: ban.Target}
	if !ban.Until.IsZero() {
		entry.Until = ban.Until.Format(time.RFC3339)
	}
	return entry
}

func (s adminService) Reload(context.Context, *connect.Request[foggarav1.ReloadRequest]) (*connect.Response[foggarav1.ReloadResponse], error) {
	r, err := s.node.Reload()
	return respond(&foggarav1.ReloadResponse{Applied: r.Applied, NeedsRestart: r.NeedsRestart, Notes: r.Notes}, err)
}

func (s adminService) ListSettings(context.Context, *connect.Request[foggarav1.ListSettingsRequest]) (*connect.Response[foggarav1.ListSettingsResponse], error) {
	res := &foggarav1.ListSettingsResponse{}
	for _, setting := range s.node.Settings() {
		res.Settings = append(res.Settings, &foggarav1.Setting{Key: setting.Key, Value: text.Clean(setting.Value), Source: setting.Source})
	}
	return connect.NewResponse(res), nil
}

func (s adminService) Doctor(ctx context.Context, _ *connect.Request[foggarav1.DoctorRequest]) (*connect.Response[foggarav1.DoctorResponse], error) {
	res := &foggarav1.DoctorResponse{}
	for _, f := range s.node.Doctor(ctx) {
		res.Findings = append(res.Findings, &foggarav1.Finding{Check: f.Check, Level: string(f.Level), Detail: f.Detail})
	}
	return connect.NewResponse(res), nil
}
