package cli

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/ipfs/go-cid"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
)

func newHeadsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "heads",
		Short: "Announce heads and see those of other nodes",
		Long: `A head is a short byte string, such as a hash or a CID, that says what a node
has. Every node on a topic learns the latest heads of every other.

The daemon joins a topic on first use and stays in it, also across a restart.`,
	}
	cmd.AddCommand(newHeadsAnnounceCommand(a), newHeadsShowCommand(a), newHeadsWatchCommand(a),
		newHeadsTopicsCommand(a), newHeadsLeaveCommand(a))
	return cmd
}

func (a *app) headsClient() foggarav1connect.HeadsServiceClient {
	return client(a, foggarav1connect.NewHeadsServiceClient)
}

// checkTopic refuses what a request cannot even carry. The daemon checks the rest.
func checkTopic(_ *cobra.Command, args []string) error {
	if !utf8.ValidString(args[0]) {
		return fmt.Errorf("topic %q is not UTF-8: name it in UTF-8", args[0])
	}
	return nil
}

func newHeadsAnnounceCommand(a *app) *cobra.Command {
	var none bool
	cmd := &cobra.Command{
		Use:   "announce TOPIC HEAD...",
		Short: "Replace this node's heads on a topic",
		Long: `Replace this node's heads on a topic. A head is hex, with or without 0x, or
failing that a CID. There may be 64 heads of up to 512 bytes.`,
		Example: `  foggara heads announce dag 9f86d081884c7d65
  foggara heads announce dag --none`,
		Args:    cobra.MinimumNArgs(1),
		PreRunE: checkTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if none != (len(args) == 1) {
				return errors.New("name at least one head, or withdraw this node's heads with --none alone")
			}
			req := &foggarav1.AnnounceRequest{Topic: args[0]}
			for _, arg := range args[1:] {
				head, err := parseHead(arg)
				if err != nil {
					return err
				}
				req.Heads = append(req.Heads, head)
			}
			res, err := a.headsClient().Announce(cmd.Context(), connect.NewRequest(req))
			if err != nil {
				return err
			}
			return a.printOrigins(res.Msg.Announced)
		},
	}
	cmd.Flags().BoolVar(&none, "none", false, "announce that this node has no heads")
	return cmd
}

func parseHead(arg string) ([]byte, error) {
	s := strings.TrimSpace(arg)
	if head, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(s), "0x")); err == nil && len(head) > 0 {
		return head, nil
	}
	if c, err := cid.Decode(s); err == nil {
		return c.Bytes(), nil
	}
	return nil, fmt.Errorf("head %.80q is neither hex nor a CID: hex needs two digits for each byte", arg)
}

// printOrigins prints a line for each, with no header, so that no origins is no output.
func (a *app) printOrigins(origins ...*foggarav1.OriginHeads) error {
	for _, o := range origins {
		heads := make([]string, len(o.GetHeads()))
		for i, head := range o.GetHeads() {
			heads[i] = hex.EncodeToString(head)
		}
		value := struct {
			Origin    string   `json:"origin"`
			Timestamp uint64   `json:"timestamp"`
			Heads     []string `json:"heads"`
		}{o.GetOrigin(), o.GetTimestamp(), heads}
		if err := a.print(value, row(value.Origin, value.Timestamp, orDash(strings.Join(heads, " ")))); err != nil {
			return err
		}
	}
	return nil
}

func newHeadsShowCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "show TOPIC",
		Short:   "Print each origin's latest heads",
		Long:    `Print a line per origin: its peer ID, its timestamp, and its heads in hex.`,
		Example: `  foggara heads show dag --json`,
		Args:    cobra.ExactArgs(1),
		PreRunE: checkTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.headsClient().GetHeads(cmd.Context(), connect.NewRequest(&foggarav1.GetHeadsRequest{Topic: args[0]}))
			if err != nil {
				return err
			}
			return a.printOrigins(res.Msg.Origins...)
		},
	}
}

func newHeadsWatchCommand(a *app) *cobra.Command {
	var (
		count   uint64
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "watch TOPIC",
		Short: "Print each origin's latest heads, then every change",
		Long: `Print what show prints, and then a line for every change. With --count it stops
after N lines, and fails if fewer came.`,
		Example: `  foggara heads watch dag --count 1 --timeout 10s --json`,
		Args:    cobra.ExactArgs(1),
		PreRunE: checkTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			return watch(cmd, count, timeout, "announcements", "check the topic's peers with foggara heads topics",
				func(ctx context.Context) (*connect.ServerStreamForClient[foggarav1.OriginHeads], error) {
					return a.headsClient().WatchHeads(ctx, connect.NewRequest(&foggarav1.WatchHeadsRequest{Topic: args[0]}))
				},
				func(o *foggarav1.OriginHeads) error { return a.printOrigins(o) })
		},
	}
	cmd.Flags().Uint64Var(&count, "count", 0, "stop after `N` announcements (default: no limit)")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "stop after this long, such as 10s (default: no limit)")
	return cmd
}

func newHeadsTopicsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "topics",
		Short:   "List the topics that the daemon is in",
		Example: `  foggara heads topics`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.headsClient().ListTopics(cmd.Context(), connect.NewRequest(&foggarav1.ListTopicsRequest{}))
			if err != nil {
				return err
			}
			type topic struct {
				Topic   string            `json:"topic"`
				Peers   uint32            `json:"peers"`
				Origins uint32            `json:"origins"`
				Drops   map[string]uint64 `json:"drops"`
			}
			topics, rows := []topic{}, [][]string{row("TOPIC", "PEERS", "ORIGINS", "DROPS")}
			for _, t := range res.Msg.Topics {
				drops := map[string]uint64{}
				var cells []string
				for _, reason := range slices.Sorted(maps.Keys(t.Drops)) {
					drops[reason] = t.Drops[reason]
					cells = append(cells, fmt.Sprintf("%s=%d", reason, t.Drops[reason]))
				}
				topics = append(topics, topic{t.Topic, t.Peers, t.Origins, drops})
				rows = append(rows, row(t.Topic, t.Peers, t.Origins, orDash(strings.Join(cells, ","))))
			}
			return a.print(map[string][]topic{"topics": topics}, rows...)
		},
	}
}

func newHeadsLeaveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "leave TOPIC",
		Short: "Leave a topic",
		Long: `Leave a topic. Other nodes keep this node's last heads: to withdraw them, first
run foggara heads announce TOPIC --none.`,
		Example: `  foggara heads leave dag`,
		Args:    cobra.ExactArgs(1),
		PreRunE: checkTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := a.headsClient().LeaveTopic(cmd.Context(), connect.NewRequest(&foggarav1.LeaveTopicRequest{Topic: args[0]})); err != nil {
				return err
			}
			return a.printf(map[string]string{"topic": args[0]}, "left %s", args[0])
		},
	}
}
