package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/atomicfile"
)

func newLogSnapshotCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot",
		Short: "Publish and fetch an application's state",
		Long: `A snapshot is an application's state as of one record. A node that comes after
the log was pruned loads the newest one, and reads on from the next record.`,
		Example: `  foggara log snapshot put blocks state.tar --at 5000
  foggara --home other log snapshot get blocks --out state.tar`,
	}
	cmd.AddCommand(newSnapshotPutCommand(a), newSnapshotGetCommand(a), newSnapshotListCommand(a))
	return cmd
}

func (a *app) snapshots() foggarav1connect.SnapshotServiceClient {
	return client(a, foggarav1connect.NewSnapshotServiceClient)
}

type snapshotJSON struct {
	LSN    uint64 `json:"lsn"`
	Term   uint64 `json:"term"`
	Digest string `json:"digest"`
	Bytes  uint64 `json:"bytes"`
	SHA256 string `json:"sha256"`
	Writer string `json:"writer"`
	Held   bool   `json:"held"`
}

func newSnapshotJSON(s *foggarav1.Snapshot) snapshotJSON {
	return snapshotJSON{s.Lsn, s.Term, s.Digest, s.Bytes, s.Sha256, s.Writer, s.Held}
}

func newSnapshotPutCommand(a *app) *cobra.Command {
	first := &foggarav1.SnapshotPutRequest{}
	cmd := &cobra.Command{
		Use:   "put NAME FILE --at LSN",
		Short: "Publish the state as of a record",
		Long: `Store FILE, or with "-" stdin, as the state after the record at an LSN, and sign
it. It may have any size up to 1 TiB. Run it on a writer. From then on, pruning
by size stops at the newest snapshot.`,
		Example: "  foggara log snapshot put blocks state.tar --at 5000",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			first.Name = args[0]
			in, err := a.open(args[1:])
			if err != nil {
				return err
			}
			defer func() { _ = in.Close() }()
			// A read of stdin cannot be cancelled, so after a signal it is left to the exit.
			var s *foggarav1.Snapshot
			done := make(chan error, 1)
			go func() {
				var err error
				s, err = a.putSnapshot(cmd.Context(), first, in)
				done <- err
			}()
			select {
			case err = <-done:
			case <-cmd.Context().Done():
				return cmd.Context().Err()
			}
			if err != nil {
				return err
			}
			return a.printf(newSnapshotJSON(s), "Stored the snapshot of log %s at LSN %d: %d bytes, SHA-256 %s", args[0], s.Lsn, s.Bytes, s.Sha256)
		},
	}
	cmd.Flags().Uint64Var(&first.Lsn, "at", 0, "the `LSN` of the last record that the state reflects")
	_ = cmd.MarkFlagRequired("at")
	return cmd
}

func (a *app) putSnapshot(ctx context.Context, req *foggarav1.SnapshotPutRequest, in io.Reader) (*foggarav1.Snapshot, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := a.snapshots().Put(ctx)
	// A send fails once the daemon has answered, and the answer says why.
	for buf := make([]byte, batchBytes); stream.Send(req) == nil && !req.Last; {
		n, err := in.Read(buf)
		if req = (&foggarav1.SnapshotPutRequest{Data: buf[:n], Last: errors.Is(err, io.EOF)}); err != nil && !req.Last {
			return nil, err
		}
	}
	res, err := stream.CloseAndReceive()
	if err != nil {
		return nil, err
	}
	return res.Msg, nil
}

func newSnapshotGetCommand(a *app) *cobra.Command {
	var (
		out     string
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "get NAME --out FILE",
		Short: "Write the newest snapshot to a file",
		Long: `Write the newest snapshot to FILE, which appears only once it is whole. If this
node lacks it, it first fetches it from the nodes that hold it. A fetch that is
interrupted resumes.

The node then gets every record after the snapshot. For that, a log in the state
"pruned" is resynced, which moves its old records to a file.`,
		Example: `  foggara log snapshot get blocks --out state.tar
  foggara log snapshot get blocks --out - | tar x`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var s *foggarav1.Snapshot
			get := func(w io.Writer) (err error) {
				s, err = a.getSnapshot(cmd.Context(), args[0], timeout, w)
				return err
			}
			if err := a.writeOut(out, get); err != nil {
				return err
			}
			if status, err := a.logs().Status(cmd.Context(), logRequest(args[0])); err == nil && status.Msg.First > s.Lsn+1 {
				a.notef("Records %d to %d are pruned, so this snapshot is too old to go on from: put a newer one on the writer", s.Lsn+1, status.Msg.First-1)
			}
			if out == "-" {
				a.notef("That was the snapshot at LSN %d", s.Lsn)
				return nil
			}
			return a.printf(newSnapshotJSON(s), "Wrote the snapshot at LSN %d to %s: %d bytes. Go on with: foggara log read %s --start %d", s.Lsn, out, s.Bytes, args[0], s.Lsn+1)
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "the `FILE` to write, or - for stdout")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "fail if the fetch takes longer (default: no limit)")
	_ = cmd.MarkFlagRequired("out")
	return cmd
}

// writeOut replaces a file all at once. A pipe or a device is written as it is.
func (a *app) writeOut(path string, fill func(io.Writer) error) error {
	switch info, err := os.Stat(path); {
	case path == "-":
		return fill(a.stdout)
	case path == "":
		return errors.New("--out is empty: name a file")
	case err != nil:
		return atomicfile.Fill(path, 0o644, fill)
	case info.Mode().IsRegular():
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
		return atomicfile.Fill(path, info.Mode().Perm(), fill)
	}
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return cmp.Or(fill(f), f.Close())
}

func (a *app) getSnapshot(ctx context.Context, name string, timeout time.Duration, w io.Writer) (*foggarav1.Snapshot, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.snapshots().Get(ctx, connect.NewRequest(&foggarav1.SnapshotGetRequest{Name: name, Timeout: durationpb.New(timeout)}))
	if err != nil {
		return nil, err
	}
	defer func() { _ = stream.Close() }()
	progress := progressLine{app: a, terminal: isTerminal(a.stderr)}
	defer progress.end()
	var s *foggarav1.Snapshot
	var written uint64
	fetched, sum := "", sha256.New()
	for w = io.MultiWriter(w, sum); stream.Receive(); {
		m := stream.Msg()
		if s = cmp.Or(m.Snapshot, s); m.Snapshot != nil && !m.Ready {
			fetched = fmt.Sprintf(", with %d of %d bytes", m.Fetched, s.Bytes)
			progress.show(progressBar("fetching", s, m.Fetched))
		} else if _, err := w.Write(m.Data); err != nil {
			return nil, err
		} else if written += uint64(len(m.Data)); progress.terminal {
			progress.show(progressBar("writing", s, written))
		}
	}
	switch err := stream.Err(); {
	case timedOut(err):
		return nil, fmt.Errorf("timed out after %s%s, and the same command resumes: %w", timeout, fetched, err)
	case err != nil:
		return nil, err
	case hex.EncodeToString(sum.Sum(nil)) != s.GetSha256():
		return nil, fmt.Errorf("the snapshot does not have the SHA-256 that its writer %s signed: put a new one", s.GetWriter())
	}
	return s, nil
}

func progressBar(doing string, s *foggarav1.Snapshot, done uint64) string {
	const width = 30
	percent := min(100, 100*done/max(s.GetBytes(), 1))
	return fmt.Sprintf("%s the snapshot at LSN %d [%-*s] %3d%% of %.1f MiB",
		doing, s.GetLsn(), width, strings.Repeat("#", int(percent*width/100)), percent, float64(s.GetBytes())/(1<<20))
}

func newSnapshotListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list NAME",
		Short:   "List the snapshots held and those heard of",
		Example: "  foggara log snapshot list blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.snapshots().List(cmd.Context(), connect.NewRequest(&foggarav1.SnapshotListRequest{Name: args[0]}))
			if err != nil {
				return err
			}
			snapshots := []snapshotJSON{}
			rows := [][]string{row("LSN", "TERM", "BYTES", "HELD", "SHA256", "WRITER")}
			for _, s := range res.Msg.Snapshots {
				snapshots = append(snapshots, newSnapshotJSON(s))
				rows = append(rows, row(s.Lsn, s.Term, s.Bytes, map[bool]string{true: "yes", false: "no"}[s.Held], s.Sha256, s.Writer))
			}
			return a.print(map[string]any{"snapshots": snapshots}, rows...)
		},
	}
}
