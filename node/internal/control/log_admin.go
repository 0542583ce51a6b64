package control

import (
	"context"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/cascade"
)

type logAdminService struct{ logs logService }

func (s logAdminService) Remove(ctx context.Context, req *connect.Request[foggarav1.LogRemoveRequest]) (*connect.Response[foggarav1.LogRemoveResponse], error) {
	name := req.Msg.Name
	if _, err := s.logs.log(name); err != nil {
		return nil, err
	}
	unreleased, err := s.logs.Logs.Remove(ctx, name, req.Msg.Force)
	if err != nil {
		return nil, err
	}
	listed := slices.ContainsFunc(s.logs.NetworkLogs(), func(cfg cascade.LogConfig) bool { return cfg.Name == name })
	return connect.NewResponse(&foggarav1.LogRemoveResponse{Unreleased: peerStrings(unreleased), Listed: listed}), nil
}

func (s logAdminService) Promote(ctx context.Context, req *connect.Request[foggarav1.LogPromoteRequest]) (*connect.Response[foggarav1.LogPromoteResponse], error) {
	limit := cascade.DefaultCatchUp
	if req.Msg.CatchUp != nil {
		limit = req.Msg.CatchUp.AsDuration()
	}
	var p cascade.Promotion
	status, err := s.logs.statusAfter(req.Msg.Name, func(l *cascade.Log) (err error) {
		p, err = l.PromoteWithin(ctx, limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.LogPromoteResponse{
		Status: status.Msg, Answered: uint32(p.Answered), Taken: p.Taken, From: p.From.String(), Lost: p.Head - p.Start.LSN,
	}), nil
}

// withLimit applies a request's timeout, for which none or 0 means no limit.
func withLimit(ctx context.Context, timeout *durationpb.Duration) (context.Context, context.CancelFunc) {
	if timeout.AsDuration() == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout.AsDuration())
}
