package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

func newKeyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Make and read validator keys",
		Long:  "Make and read validator keys. These commands need no home and no daemon.",
	}
	cmd.AddCommand(newKeyGenCommand(a), newKeyShowCommand(a))
	return cmd
}

func newKeyGenCommand(a *app) *cobra.Command {
	var out, scheme string
	cmd := &cobra.Command{
		Use:   "gen --out FILE",
		Short: "Make a validator key",
		Long: `Make a validator key, save it as PEM that only you can read, and print its
public key. An existing file is never overwritten.`,
		Example: `  foggara key gen --out validator.pem
  foggara key gen --out validator.pem --scheme bls12381`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := needFlags(cmd, "out"); err != nil {
				return err
			}
			key, err := peerstore.GenerateKey(scheme)
			if err != nil {
				return err
			}
			if err := keyfile.Save(out, key); err != nil {
				return err
			}
			return a.printf(map[string]peerstore.Key{"key": key.Key()}, "%s", key.Key())
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "the new key `FILE`")
	schemeFlag(cmd, &scheme, peerstore.Ed25519, "the key's")
	return cmd
}

func newKeyShowCommand(a *app) *cobra.Command {
	var scheme string
	cmd := &cobra.Command{
		Use:   "show FILE",
		Short: "Print the public key of a key file",
		Long: `Print the public key of a key file, as scheme:hex. The kind of file is
recognised by its content: the key files of CometBFT and gno, a Solana keypair,
PEM or DER, a libp2p key, kubo's config, an EIP-2335 keystore, bech32, or hex.
32 bytes, raw or in hex, are read as a secret, and need --scheme. No secret is
ever printed.`,
		Example: `  foggara key show priv_validator_key.json
  foggara key show secret.hex --scheme secp256k1`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			file, err := keyfile.Load(args[0], scheme)
			if err != nil {
				return err
			}
			if (file.Format == "hex" || file.Format == "raw bytes") && file.Private != nil && scheme != "" {
				a.notef("The file was read as a secret. A public key is written %s:HEX.", file.Key.Scheme())
			}
			return a.printf(struct {
				Key     peerstore.Key `json:"key"`
				Format  string        `json:"format"`
				Private bool          `json:"private"`
			}{file.Key, file.Format, file.Private != nil}, "%s", file.Key)
		},
	}
	schemeFlag(cmd, &scheme, "", "a bare secret's")
	return cmd
}

// schemeFlag adds --scheme. whose says what it is the scheme of.
func schemeFlag(cmd *cobra.Command, scheme *string, initial, whose string) {
	names := peerstore.Schemes()
	cmd.Flags().StringVar(scheme, "scheme", initial, whose+" `SCHEME`: "+strings.Join(names, ", "))
	_ = cmd.RegisterFlagCompletionFunc("scheme", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

// needFlags is stricter than cobra's required flags: an empty value, as from
// an unset variable, does not count.
func needFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if cmd.Flag(name).Value.String() == "" {
			return usageError(cmd, fmt.Errorf("--%s is needed", name))
		}
	}
	return nil
}
