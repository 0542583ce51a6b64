package control_test

import (
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
)

func TestAppendsAndReadsAreStreamedInBoundedBatches(t *testing.T) {
	s := newSidecars(t, "a")[0]
	_, err := s.logs.Create(t.Context(), connect.NewRequest(&foggarav1.LogCreateRequest{Name: "blocks"}))
	require.NoError(t, err)
	tail, err := s.logs.Read(t.Context(), connect.NewRequest(&foggarav1.LogReadRequest{Name: "blocks", Follow: true}))
	require.NoError(t, err)

	appending := s.logs.AppendStream(t.Context())
	for _, batch := range []struct{ count, size int }{{3000, 10}, {20, 300 << 10}, {1, 0}} {
		req := &foggarav1.LogAppendRequest{Name: "blocks"}
		for range batch.count {
			req.Records = append(req.Records, &foggarav1.LogRecord{Payload: make([]byte, batch.size)})
		}
		require.NoError(t, appending.Send(req))
	}
	for _, want := range []string{"1:3000", "1:3020", "1:3021"} {
		res, err := appending.Receive()
		require.NoError(t, err)
		require.Equal(t, want, res.Bookmark)
	}

	var last uint64
	responses := 0
	for ; last < 3021; responses++ {
		require.True(t, tail.Receive(), tail.Err())
		require.Less(t, proto.Size(tail.Msg()), 1100<<10)
		for _, r := range tail.Msg().Records {
			require.Equal(t, last+1, r.Lsn)
			last = r.Lsn
		}
	}
	require.Less(t, responses, 30)
}

func TestAProofNeedsAPositionAndIsReadBack(t *testing.T) {
	s := newSidecars(t, "a")[0]
	_, err := s.logs.Create(t.Context(), connect.NewRequest(&foggarav1.LogCreateRequest{Name: "blocks", Shared: true}))
	require.NoError(t, err)
	appendAt := func(lsn uint64, payload string) error {
		_, err := s.logs.Append(t.Context(), connect.NewRequest(&foggarav1.LogAppendRequest{
			Name: "blocks", At: lsn, Records: []*foggarav1.LogRecord{{Payload: []byte(payload), Proof: []byte("certificate")}},
		}))
		return err
	}
	requireCode(t, connect.CodeInvalidArgument, appendAt(0, "block"))
	require.NoError(t, appendAt(1, "block"))
	require.NoError(t, appendAt(1, "block"))
	requireCode(t, connect.CodeAborted, appendAt(1, "another"))
	requireCode(t, connect.CodeOutOfRange, appendAt(3, "block"))

	records, err := s.logs.Read(t.Context(), connect.NewRequest(&foggarav1.LogReadRequest{Name: "blocks"}))
	require.NoError(t, err)
	require.True(t, records.Receive())
	require.Len(t, records.Msg().Records, 1)
	require.Equal(t, "certificate", string(records.Msg().Records[0].Proof))
	require.False(t, records.Receive())
	require.NoError(t, records.Err())
}
