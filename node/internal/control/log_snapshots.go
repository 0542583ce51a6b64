package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade"
)

const progressInterval = 100 * time.Millisecond

type snapshotService struct{ logs logService }

func (s snapshotService) Put(ctx context.Context, stream *connect.ClientStream[foggarav1.SnapshotPutRequest]) (*connect.Response[foggarav1.Snapshot], error) {
	if !stream.Receive() {
		return nil, cmp.Or(stream.Err(), invalid("the stream has no request: send the log's name and an LSN"))
	}
	first := stream.Msg()
	l, err := s.logs.log(first.Name)
	if err != nil {
		return nil, err
	}
	put, err := l.PutSnapshot(ctx, first.Lsn, &putReader{stream, first})
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(snapshotMessage(put)), nil
}

// putReader reads the data of a stream of requests, up to the last.
type putReader struct {
	stream *connect.ClientStream[foggarav1.SnapshotPutRequest]
	req    *foggarav1.SnapshotPutRequest
}

func (r *putReader) Read(p []byte) (int, error) {
	for len(r.req.Data) == 0 {
		if r.req.Last {
			return 0, io.EOF
		}
		if !r.stream.Receive() {
			return 0, cmp.Or(r.stream.Err(), invalid(`the stream ended before a request with "last", so nothing is stored`))
		}
		r.req = r.stream.Msg()
	}
	n := copy(p, r.req.Data)
	r.req.Data = r.req.Data[n:]
	return n, nil
}

func (s snapshotService) Get(ctx context.Context, req *connect.Request[foggarav1.SnapshotGetRequest], stream *connect.ServerStream[foggarav1.SnapshotGetResponse]) error {
	l, err := s.logs.log(req.Msg.Name)
	if err != nil {
		return err
	}
	fetching, stop := withLimit(ctx, req.Msg.Timeout)
	defer stop()
	var progress sync.WaitGroup
	progress.Go(func() {
		for wait.Sleep(fetching, progressInterval) {
			if st := l.Status().Snapshots; st.Fetching.Bookmark.LSN > 0 {
				_ = stream.Send(&foggarav1.SnapshotGetResponse{Snapshot: snapshotMessage(st.Fetching), Fetched: st.Fetched}) // a failure ends ctx
			}
		}
	})
	state, err := l.OpenSnapshot(fetching)
	stop()
	if progress.Wait(); err != nil {
		return err
	}
	defer func() { _ = state.Close() }()
	err = stream.Send(&foggarav1.SnapshotGetResponse{Snapshot: snapshotMessage(state.Snapshot), Ready: true})
	for buf := make([]byte, maxBatchBytes); err == nil; {
		var n int
		if n, err = state.Read(buf); n > 0 {
			err = stream.Send(&foggarav1.SnapshotGetResponse{Data: buf[:n]})
		} else if errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}

func (s snapshotService) List(ctx context.Context, req *connect.Request[foggarav1.SnapshotListRequest]) (*connect.Response[foggarav1.SnapshotListResponse], error) {
	l, err := s.logs.log(req.Msg.Name)
	if err != nil {
		return nil, err
	}
	res := &foggarav1.SnapshotListResponse{}
	for _, snapshot := range l.Snapshots(ctx) {
		res.Snapshots = append(res.Snapshots, snapshotMessage(snapshot))
	}
	return connect.NewResponse(res), nil
}

func snapshotMessage(s cascade.Snapshot) *foggarav1.Snapshot {
	return &foggarav1.Snapshot{
		Lsn: s.Bookmark.LSN, Term: s.Bookmark.Term, Digest: s.Digest.String(),
		Bytes: s.Bytes, Sha256: s.SHA256.String(), Writer: s.Writer.String(), Held: s.Held,
	}
}
