package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

func newBindCommand(a *app) *cobra.Command {
	var keyPath, scheme, pinned string
	var terms bindTerms
	cmd := &cobra.Command{
		Use:   "bind {--key FILE | --pinned KEY}",
		Short: "Make this node speak for a validator",
		Long: `Make this node speak for a validator. With --key, the validator's key signs a
binding to this node here and now; the key is not stored. With --pinned, the
node claims a key that the validator set pins to its peer ID, and nothing is
signed. For a key on another machine, use "bind request".

A new binding replaces the key's earlier ones on every node. It takes effect at
once if the daemon runs, and else at its next start.`,
		Example: `  foggara bind --key priv_validator_key.json
  foggara bind --key validator.pem --valid 90d
  foggara bind --key validator.pem --revoke
  foggara bind --pinned val0`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case (keyPath == "") == (pinned == ""):
				return usageError(cmd, errors.New("give one of --key FILE and --pinned KEY"))
			case pinned != "" && (terms != bindTerms{} || scheme != ""):
				return usageError(cmd, errors.New("--valid, --revoke and --scheme go with --key: a pin lasts while the set has it"))
			case pinned != "":
				return a.bindPin(cmd.Context(), pinned)
			}
			signer, err := loadSigner(keyPath, scheme)
			if err != nil {
				return err
			}
			b, err := a.requestBinding(cmd.Context(), signer.Key().String(), terms)
			if err != nil {
				return err
			}
			if err := b.Sign(signer); err != nil {
				return err
			}
			return a.attachBinding(cmd.Context(), b)
		},
	}
	cmd.Flags().StringVar(&keyPath, "key", "", "sign with the private key in this `FILE`")
	cmd.Flags().StringVar(&pinned, "pinned", "", "claim this pinned `KEY`, or the one with this name")
	schemeFlag(cmd, &scheme, "", "a bare secret's")
	terms.addFlags(cmd)
	cmd.AddCommand(newBindRequestCommand(a), newBindSignCommand(a), newBindAttachCommand(a))
	return cmd
}

func loadSigner(path, scheme string) (peerstore.Signer, error) {
	file, err := keyfile.Load(path, scheme)
	if err != nil {
		return nil, err
	}
	if _, ok := peerstore.LookupScheme(file.Key.Scheme()); !ok {
		return nil, fmt.Errorf("%s: a %s key cannot sign a binding: pin it in the validator set, and run foggara bind --pinned", path, file.Key.Scheme())
	}
	if file.Private == nil && strings.Contains(file.Format, "keystore") {
		return nil, fmt.Errorf("%s: %w", path, keyfile.ErrEncrypted)
	}
	if file.Private == nil {
		return nil, fmt.Errorf("%s: %w: give the private key, or sign elsewhere (see foggara bind request --help)", path, keyfile.ErrPublicOnly)
	}
	return file.Private, nil
}

// bindTerms is what the operator chooses about a new binding.
type bindTerms struct {
	valid  lifetime
	revoke bool
}

func (t *bindTerms) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&t.valid, "valid", "expire after this `DURATION`, such as 12h or 90d (default never)")
	cmd.Flags().BoolVar(&t.revoke, "revoke", false, "make a revocation: the key then speaks through no node")
}

// lifetime is a positive duration that may be given in days.
type lifetime time.Duration

func (l *lifetime) Set(value string) error {
	if number, ok := strings.CutSuffix(value, "d"); ok {
		if days, err := strconv.ParseFloat(number, 64); err == nil {
			value = fmt.Sprintf("%fh", 24*days)
		}
	}
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 {
		return errors.New("want a positive duration, such as 12h or 90d")
	}
	*l = lifetime(d)
	return nil
}

func (l *lifetime) Type() string { return "duration" }

func (l *lifetime) String() string {
	if *l == 0 {
		return ""
	}
	return time.Duration(*l).String()
}

// printBinding shows every field that the signature covers.
func (a *app) printBinding(title string, b *peerstore.Binding) error {
	var expiry string
	if !b.Expiry.IsZero() {
		expiry = b.Expiry.UTC().Format(time.RFC3339)
	}
	rows := [][]string{row(title, "a binding"), row("Network", b.Network), row("Validator", keyCell(b.Validator))}
	if b.IsRevocation() {
		rows[0] = row(title, "a revocation: the key speaks through no node")
	} else {
		rows = append(rows, row("Peer ID", b.Peer), row("Expires", cmp.Or(expiry, "never")))
	}
	return a.print(struct {
		Network   string        `json:"network"`
		Validator peerstore.Key `json:"validator"`
		PeerID    string        `json:"peerId"`
		Serial    uint64        `json:"serial"`
		Expiry    string        `json:"expiry"`
		Revoke    bool          `json:"revoke"`
	}{b.Network, b.Validator, b.Peer.String(), b.Serial, expiry, b.IsRevocation()}, append(rows, row("Serial", b.Serial))...)
}

// keyCell is the whole key if that fits on a line.
func keyCell(key peerstore.Key) string {
	if len(key.Bytes()) > 48 {
		return key.Short()
	}
	return key.String()
}
