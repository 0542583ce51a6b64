package control

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/peerstore"
)

type validatorsService struct {
	Backend
	replacing sync.Mutex // a new set is merged with the one that it replaces
}

func (s *validatorsService) ListValidators(context.Context, *connect.Request[foggarav1.ListValidatorsRequest]) (*connect.Response[foggarav1.ListValidatorsResponse], error) {
	view := s.Identity.View()
	res := &foggarav1.ListValidatorsResponse{}
	for _, status := range s.Broadcaster.Validators() {
		entry, _ := view.Lookup(status.Key)
		v := &foggarav1.ValidatorStatus{
			Key:     status.Key.String(),
			Name:    status.Name,
			PeerId:  status.Peer.String(),
			State:   status.State.String(),
			Reason:  validText(status.Reason),
			Weight:  entry.Weight,
			Path:    pathOf(s.Broadcaster.Conn(status.Key)),
			Pinned:  entry.Pinned,
			Leaving: status.Leaving,
			RttMs:   float64(status.RTT) / float64(time.Millisecond),
		}
		if status.Admitted {
			v.Reason = cmp.Or(v.Reason, "admitted by the application, from outside the set")
		}
		// A node of another network looks like any failed dial to the peering.
		if refusal := s.Membership.Refusal(status.Peer); refusal != nil && v.Reason != "" && entry.State != peerstore.Invalid {
			v.Reason = validText(refusal.Error())
		}
		if !entry.Expiry.IsZero() {
			v.Expiry = entry.Expiry.UTC().Format(time.RFC3339)
		}
		res.Validators = append(res.Validators, v)
	}
	return connect.NewResponse(res), nil
}

func (s *validatorsService) SetValidators(_ context.Context, req *connect.Request[foggarav1.SetValidatorsRequest]) (*connect.Response[foggarav1.SetValidatorsResponse], error) {
	set, err := parseValidators(req.Msg.Validators)
	if err != nil {
		return nil, err
	}
	s.replacing.Lock()
	defer s.replacing.Unlock()
	old := map[peerstore.Key]peerstore.Validator{}
	for _, v := range s.Identity.Validators() {
		old[v.Key] = v
	}
	kept := 0
	for i, v := range set {
		before, ok := old[v.Key]
		if !ok {
			continue
		}
		kept++
		if !req.Msg.Exact {
			set[i].Name, set[i].Peer = cmp.Or(v.Name, before.Name), cmp.Or(v.Peer, before.Peer)
		}
	}
	// Old weights would leave a new key with next to none, and say nothing true beside new ones.
	if !req.Msg.Exact && kept == len(set) && !slices.ContainsFunc(set, func(v peerstore.Validator) bool { return v.Weight != 0 }) {
		for i, v := range set {
			set[i].Weight = old[v.Key].Weight
		}
	}
	if err := s.Identity.SetValidators(set); err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.SetValidatorsResponse{
		Validators: uint32(len(set)), Added: uint32(len(set) - kept), Removed: uint32(len(old) - kept),
	}), nil
}

func parseValidators(list []*foggarav1.Validator) ([]peerstore.Validator, error) {
	// An empty request is more often a mistake than a wish to drop every peering.
	if len(list) == 0 || len(list) > peerstore.MaxValidators {
		return nil, invalid("the set has %d validators: give 1 to %d", len(list), peerstore.MaxValidators)
	}
	set := make([]peerstore.Validator, len(list))
	for i, v := range list {
		key, err := peerstore.ParseKey(v.Key)
		if err != nil {
			return nil, invalid("validator %d: %w", i+1, err)
		}
		set[i] = peerstore.Validator{Key: key, Name: v.Name, Weight: v.Weight}
		if v.PeerId == "" {
			continue
		}
		if set[i].Peer, err = peer.Decode(v.PeerId); err != nil {
			return nil, invalid("validator %d: %.80q is not a peer ID: copy the one that foggara id prints", i+1, v.PeerId)
		}
	}
	if err := peerstore.CheckValidators(set); err != nil {
		return nil, invalid("%w", err)
	}
	return set, nil
}

func (s *validatorsService) WaitValidators(ctx context.Context, req *connect.Request[foggarav1.WaitValidatorsRequest]) (*connect.Response[foggarav1.WaitValidatorsResponse], error) {
	count := -1
	if req.Msg.Count != nil {
		count = int(min(*req.Msg.Count, math.MaxInt32))
	}
	var err error
	switch {
	case req.Msg.Quorum && req.Msg.Count != nil:
		err = invalid("wait for a count or for a quorum, not for both")
	case req.Msg.Quorum:
		err = s.Broadcaster.WaitQuorum(ctx)
	default:
		err = s.Broadcaster.WaitReachable(ctx, count)
	}
	if err != nil {
		return nil, err
	}
	reachable := s.Broadcaster.ReachableValidatorCount(s.Broadcaster.Targets())
	return connect.NewResponse(&foggarav1.WaitValidatorsResponse{ReachableValidators: uint32(reachable)}), nil
}

func (s *validatorsService) RequestBinding(_ context.Context, req *connect.Request[foggarav1.RequestBindingRequest]) (*connect.Response[foggarav1.RequestBindingResponse], error) {
	key, err := peerstore.Resolve(s.Identity.Validators(), req.Msg.Validator)
	if err != nil {
		return nil, err
	}
	b := &peerstore.Binding{Network: s.Identity.Network(), Validator: key, Serial: s.Identity.NextSerial(key)}
	if !req.Msg.Revoke {
		b.Peer = s.Host.ID()
	}
	switch valid := req.Msg.ValidSeconds * float64(time.Second); {
	case valid == 0:
	case valid > 0 && valid < math.MaxInt64:
		b.Expiry = time.Now().Add(time.Duration(valid))
	default:
		return nil, invalid("valid_seconds must be positive and under 290 years, or 0 for no expiry")
	}
	if err := b.Check(); err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.RequestBindingResponse{Request: b.SignedBytes()}), nil
}

func (s *validatorsService) AttachBinding(_ context.Context, req *connect.Request[foggarav1.AttachBindingRequest]) (*connect.Response[foggarav1.AttachBindingResponse], error) {
	b, err := peerstore.ParseBindingRequest(req.Msg.Request)
	if err != nil {
		return nil, err
	}
	b.Signature = req.Msg.Signature
	if err := s.Identity.CheckBinding(b); err != nil {
		return nil, err
	}
	if err := s.Identity.SetBinding(b); err != nil {
		return nil, err
	}
	entry, ok := s.Identity.View().Lookup(b.Validator)
	return connect.NewResponse(&foggarav1.AttachBindingResponse{InSet: ok && !entry.Leaving}), nil
}

func (s *validatorsService) ClaimPin(_ context.Context, req *connect.Request[foggarav1.ClaimPinRequest]) (*connect.Response[foggarav1.ClaimPinResponse], error) {
	key, err := peerstore.Resolve(s.Identity.Validators(), req.Msg.Validator)
	if err != nil {
		return nil, err
	}
	if err := s.Identity.ClaimPin(key); err != nil {
		return nil, err
	}
	res := &foggarav1.ClaimPinResponse{Key: key.String()}
	if err := s.Identity.View().Self().Err; err != nil {
		res.Warning = err.Error()
	}
	return connect.NewResponse(res), nil
}
