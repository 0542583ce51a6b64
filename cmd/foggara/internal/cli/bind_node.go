package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

// A daemon that is starting or stopping holds the home's lock and serves no
// socket. bind tries again for this long.
const (
	homePatience = 10 * time.Second
	homeRetry    = 100 * time.Millisecond
)

// onNode calls running or, if there is no daemon, stopped.
func (a *app) onNode(ctx context.Context, running func() error, stopped func(*node.Home) error) error {
	dir, err := a.home()
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(homePatience); ; {
		if err := running(); !errors.Is(err, socket.ErrNotRunning) {
			return err
		}
		home, err := node.OpenHome(dir)
		if err != nil {
			return err
		}
		if err := stopped(home); !errors.Is(err, node.ErrHomeInUse) || time.Now().After(deadline) {
			return err
		}
		if !wait.Sleep(ctx, homeRetry) {
			return ctx.Err()
		}
	}
}

// requestBinding returns an unsigned binding above the highest that the node knows.
func (a *app) requestBinding(ctx context.Context, keyOrName string, terms bindTerms) (b *peerstore.Binding, err error) {
	valid := time.Duration(terms.valid)
	if terms.revoke && valid != 0 {
		return nil, errors.New("a revocation cannot expire: leave out --valid or --revoke")
	}
	err = a.onNode(ctx, func() error {
		req := &foggarav1.RequestBindingRequest{Validator: keyOrName, ValidSeconds: valid.Seconds(), Revoke: terms.revoke}
		res, err := a.validators().RequestBinding(ctx, connect.NewRequest(req))
		if err == nil {
			b, err = peerstore.ParseBindingRequest(res.Msg.Request)
		}
		return err
	}, func(home *node.Home) error {
		network, err := home.Network()
		if err != nil {
			return err
		}
		b = &peerstore.Binding{Network: network.Name}
		if b.Validator, err = resolveInHome(home, keyOrName); err != nil {
			return err
		}
		if b.Serial, err = home.NextSerial(b.Validator); err != nil {
			return err
		}
		if !terms.revoke {
			b.Peer = home.ID()
		}
		if valid != 0 {
			b.Expiry = time.Now().Add(valid)
		}
		return b.Check()
	})
	return b, err
}

func (a *app) attachBinding(ctx context.Context, b *peerstore.Binding) error {
	var inSet bool
	err := a.onNode(ctx, func() error {
		req := &foggarav1.AttachBindingRequest{Request: b.SignedBytes(), Signature: b.Signature}
		res, err := a.validators().AttachBinding(ctx, connect.NewRequest(req))
		inSet = err == nil && res.Msg.InSet
		return err
	}, func(home *node.Home) error {
		set, err := home.Validators()
		if err != nil {
			return err
		}
		inSet = slices.ContainsFunc(set, func(v peerstore.Validator) bool { return v.Key == b.Validator })
		if err := home.SetBinding(b); err != nil {
			return err
		}
		if b.IsRevocation() {
			a.notef("No daemon is running: other nodes learn of the revocation only once this one starts.")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !inSet {
		a.notef("Warning: %s is not in this node's validator set. Unless it joins later, check that it is the right key.", b.Validator.Short())
	}
	return a.printBinding("Attached", b)
}

func (a *app) bindPin(ctx context.Context, keyOrName string) error {
	var key, warning string
	err := a.onNode(ctx, func() error {
		res, err := a.validators().ClaimPin(ctx, connect.NewRequest(&foggarav1.ClaimPinRequest{Validator: keyOrName}))
		if err == nil {
			key, warning = res.Msg.Key, res.Msg.Warning
		}
		return err
	}, func(home *node.Home) error {
		claimed, err := resolveInHome(home, keyOrName)
		if err != nil {
			return err
		}
		if err := home.ClaimPin(claimed); err != nil {
			return err
		}
		key = claimed.String()
		self, err := home.Self()
		if self.Err != nil {
			warning = self.Err.Error()
		}
		return err
	})
	if err != nil {
		return err
	}
	// The pin may well come later, with the next set, so this is no failure.
	if warning != "" {
		a.notef("Warning: the claim does not count yet: %s", warning)
	}
	return a.printf(map[string]string{"validator": key}, "This node claims %s", validatorLabel(key, ""))
}

func resolveInHome(home *node.Home, keyOrName string) (peerstore.Key, error) {
	set, err := home.Validators()
	if err != nil {
		return peerstore.Key{}, err
	}
	return peerstore.Resolve(set, keyOrName)
}
