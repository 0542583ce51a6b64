package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/foggara/foggara/testnet"
)

// testnetNode is a node in the JSON of testnet and testnet init.
type testnetNode struct {
	Name      string   `json:"name"`
	Home      string   `json:"home"`
	PeerID    string   `json:"peerId"`
	Validator string   `json:"validator"`
	Addrs     []string `json:"addrs"`
}

// introduceTestnet prints the nodes' addresses, and commands to try on them.
func (a *app) introduceTestnet(net *testnet.Net, f testnetFlags) error {
	dir, err := filepath.Abs(f.config.Dir)
	if err != nil {
		return err
	}
	members := net.Members()
	lines := []string{
		fmt.Sprintf("A testnet of %s and %s runs on loopback%s.", counted(f.config.Validators, "validator"), counted(f.config.Followers, "follower"), describeLinks(f)),
		"Homes are in " + dir,
		"",
	}
	var nodes []testnetNode
	for _, m := range members {
		n := testnetNode{Name: m.Name(), Home: filepath.Join(dir, m.Name()), PeerID: m.ID().String(), Addrs: []string{m.Addr().String()}}
		if !m.Key().IsZero() {
			n.Validator = m.Key().String()
		}
		nodes, lines = append(nodes, n), append(lines, fmt.Sprintf("  %-3s %s", m.Name(), m.Addr()))
	}

	open := members[slices.IndexFunc(members, func(m *testnet.Member) bool { return m.Sentries() == nil })]
	self, last := selfCommand(), members[len(members)-1].Name()
	home := func(name string) string { return "--home " + shellWord(filepath.Join(dir, name)) }
	lines = append(lines, "",
		"From another terminal, join with a node of your own:",
		fmt.Sprintf("  %s run %s --join %s --listen /ip4/127.0.0.1/udp/0/quic-v1", self, home("guest"), open.Addr()))
	if f.config.Validators > 1 {
		lines = append(lines, "Send a message as v0:", fmt.Sprintf("  echo hello | %s broadcast %s", self, home("v0")))
	}
	if f.config.Validators > 1 && f.idle {
		lines = append(lines, "Receive it as v1:", fmt.Sprintf("  %s receive %s", self, home("v1")))
	}
	lines = append(lines,
		"Read the log on "+last+":", fmt.Sprintf("  %s log read %s --follow %s", self, testnet.LogName, home(last)),
		"Break something (also restart, partition and heal):",
		fmt.Sprintf("  %s testnet crash v%d --dir %s", self, min(1, f.config.Validators-1), shellWord(dir)),
		"Ctrl-C ends the testnet.")
	return a.printLines(map[string]any{"event": "ready", "dir": dir, "nodes": nodes}, lines)
}

// printLines writes a result: value with --json, else the lines.
func (a *app) printLines(value any, lines []string) error {
	rows := make([][]string, len(lines))
	for i, line := range lines {
		rows[i] = row(line)
	}
	return a.print(value, rows...)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func describeLinks(f testnetFlags) string {
	var parts []string
	link := f.config.Link
	if link.Latency > 0 {
		parts = append(parts, link.Latency.String()+" latency")
	}
	if link.Jitter > 0 {
		parts = append(parts, link.Jitter.String()+" jitter")
	}
	if link.Loss > 0 {
		parts = append(parts, fmt.Sprintf("%.4g%% loss", 100*link.Loss))
	}
	if f.config.Bandwidth > 0 {
		parts = append(parts, fmt.Sprintf("%g Mbit/s a node", float64(f.config.Bandwidth)/1e6))
	}
	if parts == nil {
		return ""
	}
	return ", with " + strings.Join(parts, ", ")
}

// selfCommand returns what to type to run this program again.
func selfCommand() string {
	self, err := os.Executable()
	if err != nil {
		return "foggara"
	}
	if strings.Contains(self, string(filepath.Separator)+"go-build") {
		if _, err := os.Stat(filepath.Join("cmd", "foggara")); err == nil {
			return "go run ./cmd/foggara"
		}
	}
	if found, err := exec.LookPath("foggara"); err == nil && found == self {
		return "foggara"
	}
	return shellWord(self)
}

var plainWord = regexp.MustCompile(`^[\pL\pN_./:@%+=,-]+$`)

// shellWord quotes a path, so that a printed command can be pasted.
func shellWord(s string) string {
	switch {
	case plainWord.MatchString(filepath.ToSlash(s)):
		return s
	case filepath.Separator == '\\':
		return `"` + s + `"`
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
