package cli

import (
	"errors"
	"slices"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/node"
)

func newReloadCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Apply changes to config.toml and network.toml",
		Long: `Have the running node read both files again, as SIGHUP does. It applies the
validator set, bootstrap peers, logs and their writers, trusted peers, sentries
and the log level, and lists what needs a restart. A bad file changes nothing.`,
		Example: "  foggara reload",
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.admin().Reload(cmd.Context(), connect.NewRequest(&foggarav1.ReloadRequest{}))
			if err != nil {
				return err
			}
			r := res.Msg
			r.Notes = withCommands(r.Notes)
			rows := slices.Concat(labelled("Applied", r.Applied), labelled("Needs a restart", r.NeedsRestart), labelled("Note", r.Notes))
			if len(rows) == 0 {
				rows = append(rows, row("Nothing has changed."))
			}
			return a.print(map[string][]string{"applied": nonNil(r.Applied), "needsRestart": nonNil(r.NeedsRestart), "notes": nonNil(r.Notes)}, rows...)
		},
	}
}

func newConfigCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Look at the settings"}
	cmd.AddCommand(&cobra.Command{
		Use:   "show",
		Short: "Print each setting in force, and where it came from",
		Long: `Print each setting of the running node, and where it came from: the default,
config.toml, the environment or a flag. With no daemon, print what config.toml
would give, and fail if it has a mistake.`,
		Example: "  foggara config show",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var settings []node.Setting
			res, err := a.admin().ListSettings(cmd.Context(), connect.NewRequest(&foggarav1.ListSettingsRequest{}))
			if errors.Is(err, socket.ErrNotRunning) {
				settings, err = a.savedSettings()
			} else if err == nil {
				for _, s := range res.Msg.Settings {
					settings = append(settings, node.Setting{Key: s.Key, Value: s.Value, Source: s.Source})
				}
			}
			if err != nil {
				return err
			}
			list, rows := []map[string]string{}, [][]string{row("KEY", "SOURCE", "VALUE")}
			for _, s := range settings {
				list = append(list, map[string]string{"key": s.Key, "value": s.Value, "source": s.Source})
				rows = append(rows, row(s.Key, s.Source, orDash(s.Value)))
			}
			return a.print(map[string]any{"settings": list}, rows...)
		},
	})
	return cmd
}

func (a *app) savedSettings() ([]node.Setting, error) {
	dir, err := a.home()
	if err != nil {
		return nil, err
	}
	home, err := node.OpenHome(dir)
	if err != nil {
		return nil, err
	}
	settings, err := home.Settings()
	if err == nil {
		a.notef("No daemon is running: these are the settings of the next start.")
	}
	return settings, err
}
