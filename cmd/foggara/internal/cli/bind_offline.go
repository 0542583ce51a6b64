package cli

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

// serialSlack is how far a serial may be ahead of the signer's clock without a warning.
const serialSlack = 24 * time.Hour

func newBindRequestCommand(a *app) *cobra.Command {
	var validator, out string
	var terms bindTerms
	cmd := &cobra.Command{
		Use:   "request --validator KEY --out REQ",
		Short: "Write the bytes for a key on another machine to sign",
		Long: `Write a request to bind a validator, given by key or by name, to this node. REQ
is exactly the bytes to sign, so any tool that holds the key can sign it. Then
bring the signature back with "bind attach". A request changes nothing.`,
		Example: `  foggara bind request --validator val0 --out binding.req
  openssl pkeyutl -sign -rawin -inkey validator.pem -in binding.req -out binding.sig
  foggara bind attach binding.req binding.sig`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := needFlags(cmd, "validator", "out"); err != nil {
				return err
			}
			b, err := a.requestBinding(cmd.Context(), validator, terms)
			if err != nil {
				return err
			}
			if _, ok := peerstore.LookupScheme(b.Validator.Scheme()); !ok {
				a.notef("Warning: only nodes that register the scheme %s can verify this binding; others need a pin.", b.Validator.Scheme())
			}
			if err := writeUnlessKey(out, b.SignedBytes()); err != nil {
				return err
			}
			return a.printBinding("Requested", b)
		},
	}
	cmd.Flags().StringVar(&validator, "validator", "", "the validator's `KEY`, or its name")
	cmd.Flags().StringVar(&out, "out", "", "write the request to this `FILE`")
	terms.addFlags(cmd)
	return cmd
}

func newBindSignCommand(a *app) *cobra.Command {
	var keyPath, scheme, out string
	cmd := &cobra.Command{
		Use:   "sign REQ --key FILE --out SIG",
		Short: "Sign a request, on the machine that holds the key",
		Long: `Sign a request from "bind request", and show what was signed. It signs nothing
but a well-formed request for this very key, and needs no home and no daemon.`,
		Example: "  foggara bind sign binding.req --key priv_validator_key.json --out binding.sig",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := needFlags(cmd, "key", "out"); err != nil {
				return err
			}
			b, err := a.readRequest(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			signer, err := loadSigner(keyPath, scheme)
			if errors.Is(err, keyfile.ErrNeedScheme) {
				signer, err = loadSigner(keyPath, b.Validator.Scheme()) // Sign checks that it is the right key
			}
			if err != nil {
				return err
			}
			if b.Serial == math.MaxUint64 {
				return errors.New("the request has the highest serial there is, so no later binding could replace it: make a new request")
			}
			if b.Serial > uint64(time.Now().Add(serialSlack).UnixMicro()) {
				a.notef("Warning: the serial is ahead of this clock. Only a node that knows this binding can make the next one.")
			}
			if err := b.Sign(signer); err != nil {
				return err
			}
			if err := writeUnlessKey(out, b.Signature); err != nil {
				return err
			}
			return a.printBinding("Signed", b)
		},
	}
	cmd.Flags().StringVar(&keyPath, "key", "", "sign with the private key in this `FILE`")
	cmd.Flags().StringVar(&out, "out", "", "write the raw signature to this `FILE`")
	schemeFlag(cmd, &scheme, "", "a bare secret's")
	return cmd
}

func newBindAttachCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "attach REQ SIG",
		Short: "Give this node a signed request",
		Long: `Give this node a request and its signature, which may be raw, hex or base64. A
binding must be attached on the node that it names. A revocation may be attached
on any node of the network, which passes it on.`,
		Example: "  foggara bind attach binding.req binding.sig",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := a.readRequest(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			sig, err := a.readWhole(cmd.Context(), args[1:])
			if err != nil {
				return err
			}
			b.Signature = decodeSignature(sig)
			// The daemon may know a scheme that this program does not.
			if err := b.Verify(); errors.Is(err, peerstore.ErrBadSignature) {
				return fmt.Errorf("%w: sign the request's exact bytes with that key, not a digest or an older request", err)
			}
			return a.attachBinding(cmd.Context(), b)
		},
	}
}

func (a *app) readRequest(ctx context.Context, path string) (*peerstore.Binding, error) {
	data, err := a.readWhole(ctx, []string{path})
	if err != nil {
		return nil, err
	}
	b, err := peerstore.ParseBindingRequest(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a request from foggara bind request: %w", path, err)
	}
	return b, nil
}

// decodeSignature takes hex or base64, on one line or wrapped. Anything else
// is raw: a signature is too long to be text by chance.
func decodeSignature(file []byte) []byte {
	decoded, err := text.Decode(file)
	if err != nil {
		return file
	}
	value := strings.Trim(strings.Join(strings.Fields(string(decoded)), ""), `"`)
	if sig, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(value), "0x")); err == nil {
		return sig
	}
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		if sig, err := encoding.DecodeString(strings.TrimRight(value, "=")); err == nil {
			return sig
		}
	}
	return file
}

// writeUnlessKey replaces an earlier request or signature, but never a key
// that was named as --out by a slip.
func writeUnlessKey(path string, data []byte) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() <= keyfile.MaxSize {
		old, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		_, err = keyfile.Parse(old, "")
		_, nodeErr := keyfile.ParseNodeKey(old)
		if !errors.Is(err, keyfile.ErrFormat) || nodeErr == nil || bytes.Contains(old, []byte("PRIVATE KEY")) {
			return fmt.Errorf("%s looks like a key file, and a key is never overwritten: give --out another name", path)
		}
	}
	return os.WriteFile(path, data, 0o644)
}
