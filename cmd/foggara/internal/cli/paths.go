package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// expandPaths expands ~ in each flag that is a FILE or a DIR. A shell does not
// in --flag=~/x, and nothing does in a unit file.
func expandPaths(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if kind, _ := pflag.UnquoteUsage(flag); err != nil || kind != "FILE" && kind != "DIR" || flag.Value.Type() != "string" {
			return
		}
		path, failure := expandHome(flag.Value.String())
		if err = failure; err == nil {
			err = flag.Value.Set(path)
		}
	})
	return err
}

func expandHome(path string) (string, error) {
	switch {
	case path == "" || path[0] != '~':
		return path, nil
	case path != "~" && !os.IsPathSeparator(path[1]):
		return "", fmt.Errorf("%q starts with ~: write the whole path, or ./%s for a file of that name", path, path)
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("cannot expand %q (%w): write the whole path", path, err)
	}
	return filepath.Join(user, path[1:]), nil
}
