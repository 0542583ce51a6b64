package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/peerstore/setfile"
)

func newValidatorsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validators",
		Short: "Show, replace or wait for the validator set",
		Long: `List the validator set, with the reason for each one that is not reachable.

  self         the validator that this node speaks for
  reachable    it has a live peering with this node
  unreachable  its node has proved itself before, and has no peering now
  unverified   its binding is expired or revoked, or its node has not proved itself
  unknown      no binding or pin is known
  known        its binding or pin is valid, and this node keeps no peerings

The table shortens keys; --json gives them whole.`,
		Example: `  foggara validators
  foggara validators --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.listValidators(cmd.Context())
			if err != nil {
				return err
			}
			return a.printValidators(list)
		},
	}
	cmd.AddCommand(newValidatorsSetCommand(a), newValidatorsWaitCommand(a), newValidatorsDisconnectCommand(a))
	return cmd
}

func (a *app) validators() foggarav1connect.ValidatorsServiceClient {
	return client(a, foggarav1connect.NewValidatorsServiceClient)
}

func (a *app) listValidators(ctx context.Context) ([]*foggarav1.ValidatorStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	res, err := a.validators().ListValidators(ctx, connect.NewRequest(&foggarav1.ListValidatorsRequest{}))
	if err != nil {
		return nil, err
	}
	return res.Msg.Validators, nil
}

func (a *app) printValidators(list []*foggarav1.ValidatorStatus) error {
	type validatorJSON struct {
		Key     string  `json:"key"`
		Name    string  `json:"name"`
		PeerID  string  `json:"peerId"`
		State   string  `json:"state"`
		Reason  string  `json:"reason"`
		Pinned  bool    `json:"pinned"`
		Leaving bool    `json:"leaving"`
		Expiry  string  `json:"expiry"`
		RTT     float64 `json:"rttMs"`
		Weight  uint64  `json:"weight"`
		Path    string  `json:"path"`
	}
	validators := []validatorJSON{}
	rows := [][]string{row("NAME", "KEY", "PEER ID", "STATE", "PATH, RTT", "NOTE")}
	for _, v := range list {
		v.Reason = withCommand(v.Reason)
		validators = append(validators, validatorJSON{v.Key, v.Name, v.PeerId, v.State, v.Reason, v.Pinned, v.Leaving, v.Expiry, v.RttMs, v.Weight, v.Path})
		path := orDash(v.Path)
		if v.RttMs > 0 {
			path += fmt.Sprintf(", %.1fms", v.RttMs)
		}
		rows = append(rows, row(orDash(v.Name), validatorLabel(v.Key, ""), orDash(v.PeerId), v.State, path, orDash(validatorNote(v))))
	}
	if slices.ContainsFunc(list, func(v *foggarav1.ValidatorStatus) bool { return v.Weight != 0 }) {
		const column = 3
		rows[0] = slices.Insert(rows[0], column, "WEIGHT")
		for i, v := range list {
			rows[i+1] = slices.Insert(rows[i+1], column, fmt.Sprint(max(1, v.Weight)))
		}
	}
	return a.print(map[string]any{"validators": validators}, rows...)
}

func validatorNote(v *foggarav1.ValidatorStatus) string {
	var notes []string
	if v.Leaving {
		notes = append(notes, "leaving the set")
	}
	if v.Pinned {
		notes = append(notes, "pinned")
	}
	if v.Reason != "" {
		notes = append(notes, v.Reason)
	} else if v.Expiry != "" {
		notes = append(notes, "expires "+v.Expiry)
	}
	return strings.Join(notes, "; ")
}

func newValidatorsSetCommand(a *app) *cobra.Command {
	var scheme string
	var exact bool
	cmd := &cobra.Command{
		Use:   "set FILE",
		Short: "Replace the validator set",
		Long: `Replace the running node's validator set. The change is for this node only, and
survives a restart. Keys that remain keep their names and pins, unless the file
gives new ones. A key that leaves still counts for a grace period.

FILE is recognised by its content, also in gzip: a list with one key per line
(scheme:hex, hex, base64, base58, bech32 or show-validator's JSON, with #
comments), a table of names, keys and powers, a network.toml, a genesis.json,
a whole reply to /validators, the Cosmos SDK's or Solana's list of validators,
or what foggara validators --json prints. Voting power becomes the weight.
Without --scheme, the length of a bare key gives its scheme. "-" reads stdin.`,
		Example: `  foggara validators set epoch-42.txt
  foggara validators set genesis.json
  curl -s 'localhost:26657/validators?per_page=100' | foggara validators set -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := a.loadSet(cmd.Context(), args[0], scheme)
			if err != nil {
				return err
			}
			req := &foggarav1.SetValidatorsRequest{Exact: exact}
			for _, v := range file.Validators {
				req.Validators = append(req.Validators, &foggarav1.Validator{Key: v.Key.String(), Name: v.Name, PeerId: v.Peer.String(), Weight: v.Weight})
			}
			res, err := a.validators().SetValidators(cmd.Context(), connect.NewRequest(req))
			if err != nil {
				return err
			}
			r := res.Msg
			return a.printf(map[string]uint32{"validators": r.Validators, "added": r.Added, "removed": r.Removed},
				"Validators in the set: %d (%d added, %d removed)", r.Validators, r.Added, r.Removed)
		},
	}
	schemeFlag(cmd, &scheme, "", "the bare keys'")
	cmd.Flags().BoolVar(&exact, "exact", false, "drop the names, pins and weights that the file does not give")
	return cmd
}

// loadSet reads a set file, or stdin for "-", and prints its warnings.
func (a *app) loadSet(ctx context.Context, path, scheme string) (*setfile.File, error) {
	file, err := untilSignal(ctx, func() (*setfile.File, error) {
		if path != "-" {
			return setfile.ReadFile(path, scheme)
		}
		in, _ := a.open(nil) // stdin is always there
		return setfile.Read(in, scheme)
	})
	if err != nil {
		return nil, err
	}
	for _, warning := range file.Warnings {
		a.notef("Warning: %s.", warning)
	}
	return file, nil
}

func newValidatorsWaitCommand(a *app) *cobra.Command {
	var count uint32
	var quorum bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until validators are reachable",
		Long: `Wait until this node has a peering with every other validator of the set, or
with --count of them. With --quorum, wait until it and its peerings have more
than two thirds of the weight. At the timeout it fails, and says who is missing.`,
		Example: `  foggara validators wait
  foggara validators wait --count 2 --timeout 30s`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			req := &foggarav1.WaitValidatorsRequest{Quorum: quorum}
			if cmd.Flags().Changed("count") {
				req.Count = &count
			}
			ctx, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			res, err := a.validators().WaitValidators(ctx, connect.NewRequest(req))
			if timedOut(err) {
				return fmt.Errorf("timed out after %s%s: see foggara validators", timeout, a.describeMissing(cmd.Context()))
			}
			if err != nil {
				return err
			}
			n := res.Msg.ReachableValidators
			return a.printf(map[string]uint32{"reachableValidators": n}, "Reachable validators: %d", n)
		},
	}
	cmd.Flags().Uint32Var(&count, "count", 0, "wait for `N` validators besides this node (default all)")
	cmd.Flags().BoolVar(&quorum, "quorum", false, "wait for more than two thirds of the weight")
	cmd.MarkFlagsMutuallyExclusive("count", "quorum")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after this `DURATION` (default never)")
	return cmd
}

// describeMissing continues the line about a timeout. The daemon may be
// frozen, so it gets only a moment more.
func (a *app) describeMissing(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list, err := a.listValidators(ctx)
	if err != nil {
		return ""
	}
	const shown = 3
	var reachable, others int
	var missing []string
	for _, v := range list {
		if v.Leaving || v.State == "self" {
			continue
		}
		others++
		if v.State == "reachable" {
			reachable++
		} else if len(missing) < shown {
			missing = append(missing, fmt.Sprintf("; %s is %s (%s)", validatorLabel(v.Key, v.Name), v.State, v.Reason))
		}
	}
	return fmt.Sprintf(" with %d of %d other validators reachable%s", reachable, others, strings.Join(missing, ""))
}
