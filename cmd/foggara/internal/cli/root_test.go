package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

// invoke runs a command line in this process, with empty input.
func invoke(t *testing.T, args ...string) (stdout, stderr string, code int) {
	var out, log strings.Builder
	code = (&app{stdin: strings.NewReader(""), stdout: &out, stderr: &log}).execute(t.Context(), append([]string{}, args...))
	return out.String(), log.String(), code
}

func TestAMistakeIsOneLineWithARemedy(t *testing.T) {
	t.Setenv("FOGGARA_HOME", filepath.Join(t.TempDir(), "none"))
	for line, want := range map[string]string{
		"statsu":                 "did you mean foggara status?",
		"log raed x --follow":    "did you mean foggara log read?",
		"log append x --at 0":    "the first LSN is 1",
		"log prune x":            "see foggara log prune --help",
		"receive --timeout -1s":  "give a positive duration",
		"frobnicate":             "see foggara --help",
		"completion cmd":         "see foggara completion --help",
		"status now":             "the usage is foggara status",
		"send":                   "the usage is foggara send KEY [FILE]",
		"status --verbose":       "see foggara status --help",
		"status --home=":         "--home is empty",
		"receive --lane fast":    "the lanes are urgent and bulk",
		"receive --count -1":     `"--count" flag: want a whole number`,
		"log prune x --to 1:5":   `"--to" flag: want a whole number`,
		"init --network=":        "--network is empty",
		"init --network-file=":   "--network-file is empty",
		"init --validators=":     "--validators is empty",
		"init --node-key=":       "--node-key is empty",
		"log follow x --from=":   "--from is empty",
		"receive --timeout 5":    "--timeout",
		"testnet --fanout 1e3":   "want a whole number",
		"connect localhost:4747": "write a multiaddr such as",
		"send val0 missing.bin":  `there is no file "missing.bin"`,
		"status":                 "start one with foggara run",
		"receive":                "start one with foggara run",
		"broadcast --lines":      "start one with foggara run",
		"status --home \x1b[2J":  `\x1b[2J`,
	} {
		stdout, stderr, code := invoke(t, strings.Split(line, " ")...)
		require.Equal(t, 1, code, line)
		require.Empty(t, stdout, line)
		require.Regexp(t, `^foggara: [^\n]+\n$`, stderr, line)
		require.Contains(t, stderr, want, line)
	}
}

func TestEveryCommandHasHelpAndAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Name() == "completion" {
			return
		}
		require.NotEmpty(t, cmd.Short, cmd.CommandPath())
		if !cmd.HasSubCommands() {
			require.Contains(t, cmd.Example, "foggara ", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(newRootCommand(&app{}))

	for _, args := range [][]string{{}, {"help", "send"}, {"send", "--help"}} {
		stdout, _, code := invoke(t, args...)
		require.Zero(t, code)
		require.Contains(t, stdout, "Examples:")
	}
}

func TestCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		stdout, _, code := invoke(t, "completion", shell)
		require.Zero(t, code)
		require.Contains(t, stdout, "__complete")
	}
	stdout, _, _ := invoke(t, "__complete", "receive", "--lane", "")
	require.Contains(t, stdout, "urgent\nbulk\n")
}
