package live

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// shownBytes is how much of a message a person is shown.
const shownBytes = 400

// notice is something that happened once.
type notice struct {
	Event   string `json:"event"`
	Text    string `json:"text"`
	Node    string `json:"node"`
	From    string `json:"from"`
	Lane    string `json:"lane"`
	Payload []byte `json:"payload"`
}

func foreign(net *testnet.Net, to string, message broadcast.Received) notice {
	from := message.From.Short()
	for _, m := range net.Members() {
		if m.Key() == message.From {
			from = m.Name()
		}
	}
	shown := strings.TrimRight(string(message.Payload[:min(len(message.Payload), shownBytes)]), "\r\n")
	if len(message.Payload) > shownBytes || shown == "" {
		shown += fmt.Sprintf("... (%d bytes)", len(message.Payload))
	}
	return notice{
		Event: "message", Text: fmt.Sprintf("%s received from %s (%s): %s", to, from, message.Lane, shown),
		Node: to, From: message.From.String(), Lane: message.Lane.String(), Payload: message.Payload,
	}
}

// display prints notices as lines, and keeps the table below them on a terminal.
type display struct {
	Config
	table []string // as it stands on the terminal
}

func (d *display) notice(n notice) error {
	switch {
	case d.JSON:
		if n.Payload == nil {
			n.Payload = []byte{}
		}
		return json.NewEncoder(d.Out).Encode(n)
	case d.Size != nil:
		return d.redraw("\x1b[1m"+text.Clean(n.Text)+"\x1b[0m\n", d.table)
	}
	_, err := fmt.Fprintln(d.Out, text.Clean(n.Text))
	return err
}

func (d *display) status(s status) error {
	switch {
	case d.JSON:
		return json.NewEncoder(d.Out).Encode(s)
	case d.Size != nil:
		return d.redraw("", table(s))
	}
	_, err := io.WriteString(d.Out, plainLines(s))
	return err
}

// redraw replaces the table, and puts above before it. The table is cut to the
// terminal, since the cursor cannot go back over lines that wrap or scroll away.
func (d *display) redraw(above string, lines []string) error {
	var out strings.Builder
	if len(d.table) > 0 {
		fmt.Fprintf(&out, "\r\x1b[%dA\x1b[J", len(d.table))
	}
	out.WriteString(above)
	width, height := d.Size()
	if room := max(2, height-1); len(lines) > room {
		lines = append(lines[:room-1:room-1], fmt.Sprintf("... %d more lines need a taller window", len(lines)-room+1))
	}
	for _, line := range lines {
		runes := []rune(line)
		out.WriteString(string(runes[:min(len(runes), max(1, width-1))]) + "\n")
	}
	d.table = lines
	_, err := io.WriteString(d.Out, out.String())
	return err
}

// cells returns a running node's figures, in the order of the table's columns.
func (n nodeStatus) cells() []any {
	reach, latency := "-", "-"
	if n.Others > 0 {
		reach = fmt.Sprintf("%d/%d", n.Reachable, n.Others)
	}
	if n.Rate > 0 {
		latency = fmt.Sprintf("%.1fms", n.LatencyMs)
	}
	return []any{n.Peers, reach, n.Rate, latency, n.Applied, n.Lag}
}

func table(s status) []string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\nLOG TREE\tPEER ID\tPEERS\tREACHES\tMSG/S\tLATENCY\tRECORDS\tLAG")
	walk(s, func(indent string, n nodeStatus) {
		fmt.Fprintf(w, "%s%s\t%s…%s\t", indent, n.Name, n.PeerID[:8], n.PeerID[len(n.PeerID)-6:])
		if n.Running {
			fmt.Fprintf(w, "%d\t%s\t%.0f\t%s\t%d\t%d\n", n.cells()...)
		} else {
			fmt.Fprintln(w, "down\t-\t-\t-\t-\t-")
		}
	})
	_ = w.Flush()
	fmt.Fprintf(&out, "%.0f s. Rate and latency are of votes at validators, and of records at followers.", s.Seconds)
	return strings.Split(out.String(), "\n")
}

func plainLines(s status) string {
	var out strings.Builder
	fed := map[string][]string{}
	for _, n := range s.Nodes {
		fmt.Fprintf(&out, "[%3.0fs] %s %s ", s.Seconds, n.Name, n.PeerID)
		if n.Running {
			fmt.Fprintf(&out, "peers=%d reaches=%s msg/s=%.0f latency=%s records=%d lag=%d\n", n.cells()...)
		} else {
			out.WriteString("down\n")
		}
		fed[n.Feeder] = append(fed[n.Feeder], n.Name)
	}
	var branches []string
	walk(s, func(_ string, n nodeStatus) {
		if len(fed[n.Name]) > 0 {
			branches = append(branches, n.Name+" -> "+strings.Join(fed[n.Name], " "))
		}
	})
	if branches == nil {
		branches = []string{"no node is fed"}
	}
	fmt.Fprintf(&out, "[%3.0fs] log tree: %s\n", s.Seconds, strings.Join(branches, "; "))
	return out.String()
}

// walk visits every node once: the writer's tree, then what is cut off from it.
func walk(s status, visit func(indent string, n nodeStatus)) {
	seen := map[string]bool{}
	var descend func(n nodeStatus, own, below string)
	descend = func(n nodeStatus, own, below string) {
		seen[n.Name] = true
		visit(own, n)
		var fed []nodeStatus
		for _, other := range s.Nodes {
			if other.Feeder == n.Name && !seen[other.Name] {
				fed = append(fed, other)
			}
		}
		for i, other := range fed {
			if i < len(fed)-1 {
				descend(other, below+"├─ ", below+"│  ")
			} else {
				descend(other, below+"└─ ", below+"   ")
			}
		}
	}
	for _, isRoot := range []func(nodeStatus) bool{
		func(n nodeStatus) bool { return n.Name == s.Writer },
		func(n nodeStatus) bool { return n.Feeder == "" },
		func(nodeStatus) bool { return true },
	} {
		for _, n := range s.Nodes {
			if !seen[n.Name] && isRoot(n) {
				descend(n, "", "")
			}
		}
	}
}
