package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/node"
)

func newSecretCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Make and manage the secret of a private network",
		Long: `A node that has a secret talks only to peers that prove they have it too. Give
it to init or run with --secret-file, and the home keeps it.`,
	}
	cmd.AddCommand(newSecretGenCommand(a), newSecretShowCommand(a), newSecretClearCommand(a))
	return cmd
}

func newSecretGenCommand(a *app) *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "gen --out FILE",
		Short: "Make a secret",
		Long: `Make a secret, save it in a file that only you can read, and print its ID, which
is not secret. An existing file is never overwritten.`,
		Example: `  foggara secret gen --out network.secret`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := needFlags(cmd, "out"); err != nil {
				return err
			}
			made := node.NewSecret()
			if err := made.Save(out); err != nil {
				return err
			}
			return a.printf(map[string]string{"id": made.ID()}, "Saved the secret with ID %s in %s", made.ID(), out)
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "the new secret's `FILE`")
	return cmd
}

func newSecretShowCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "show [FILE]",
		Short:   "Print the IDs of the secrets in the home, or in a file",
		Long:    "Print the ID of each secret, to compare it with another node's. It needs no daemon.",
		Example: "  foggara secret show\n  foggara secret show network.secret",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			secrets, err := loadSecrets(args)
			if len(args) == 0 {
				err = a.withHome(func(home *node.Home) (err error) {
					secrets, err = home.Secrets()
					return err
				})
			}
			if err != nil {
				return err
			}
			ids, rows := []string{}, [][]string{}
			for _, s := range secrets {
				ids, rows = append(ids, s.ID()), append(rows, row(s.ID()))
			}
			if len(ids) == 0 {
				rows = append(rows, row("none: the node is open"))
			}
			return a.print(map[string][]string{"ids": ids}, rows...)
		},
	}
}

func newSecretClearCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "clear",
		Short:   "Remove the home's secrets, and so open its node to anybody",
		Long:    "Remove the home's secrets, and so open its node to anybody. Stop the daemon first.",
		Example: "  foggara secret clear",
		RunE: func(*cobra.Command, []string) error {
			if err := a.withHome((*node.Home).ClearSecrets); err != nil {
				return err
			}
			return a.printf(map[string][]string{"ids": {}}, "The home has no secret, and its node is open")
		},
	}
}

func secretFileFlag(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVar(files, "secret-file", nil, "the `FILE` with a private network's secret, which the home then keeps; repeat it to accept an old and a new one")
}

func loadSecrets(files []string) (secrets []node.Secret, err error) {
	for _, file := range files {
		// A script with an unset variable must not get an open node.
		if file == "" {
			return nil, errors.New("the name of the secret's file is empty: name the file")
		}
		if file, err = expandHome(file); err != nil {
			return nil, err
		}
		more, err := node.LoadSecrets(file)
		if err != nil {
			return nil, err
		}
		secrets = append(secrets, more...)
	}
	return secrets, nil
}

// secretRemedy adds the commands to what the library says of a secret.
func secretRemedy(err error, line string) string {
	switch {
	case errors.Is(err, node.ErrSecretLost):
		return line + ", give it with --secret-file, or open the node to anybody with foggara secret clear"
	case errors.Is(err, secret.ErrNeeded), errors.Is(err, secret.ErrWrong):
		return line + ", and give it with --secret-file"
	}
	return line
}

func (a *app) withHome(f func(*node.Home) error) error {
	dir, err := a.home()
	if err != nil {
		return err
	}
	home, err := node.OpenHome(dir)
	if err != nil {
		return err
	}
	return f(home)
}
