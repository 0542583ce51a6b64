package control

import (
	"context"
	"errors"
	"math"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/cascade"
)

func (s logService) Append(ctx context.Context, req *connect.Request[foggarav1.LogAppendRequest]) (*connect.Response[foggarav1.LogAppendResponse], error) {
	res, err := s.append(ctx, req.Msg)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(res), nil
}

func (s logService) AppendStream(ctx context.Context, stream *connect.BidiStream[foggarav1.LogAppendRequest, foggarav1.LogAppendResponse]) error {
	return answerEach(stream, func(req *foggarav1.LogAppendRequest) (*foggarav1.LogAppendResponse, error) {
		return s.append(ctx, req)
	})
}

func (s logService) append(ctx context.Context, req *foggarav1.LogAppendRequest) (*foggarav1.LogAppendResponse, error) {
	if len(req.Records) > maxRequestItems {
		return nil, invalid("the request has %d records: append at most %d at a time", len(req.Records), maxRequestItems)
	}
	l, err := s.log(req.Name)
	if err != nil {
		return nil, err
	}
	var last cascade.Bookmark
	if req.At > 0 {
		records := make([]cascade.Record, len(req.Records))
		for i, r := range req.Records {
			records[i] = cascade.Record{Payload: r.Payload, Proof: r.Proof}
		}
		last, err = l.AppendAt(ctx, req.At, records...)
	} else {
		payloads := make([][]byte, len(req.Records))
		for i, r := range req.Records {
			if len(r.Proof) > 0 {
				return nil, invalid(`record %d has a proof: give its LSN with "at"`, i+1)
			}
			payloads[i] = r.Payload
		}
		last, err = l.Append(ctx, payloads...)
	}
	if err != nil {
		return nil, err
	}
	res := &foggarav1.LogAppendResponse{Bookmark: last.String()}
	if req.Replicas == 0 {
		return res, nil
	}
	if res.Replication = new(foggarav1.Replication); len(req.Records) == 0 {
		return res, nil
	}
	ctx, cancel := withLimit(ctx, req.Timeout)
	defer cancel()
	holders, err := l.WaitReplicas(ctx, last, int(min(req.Replicas, math.MaxInt32)))
	if res.Replication.Holders = peerStrings(holders); errors.Is(err, context.DeadlineExceeded) {
		timeout := connect.NewError(connect.CodeDeadlineExceeded, err)
		if detail, err := connect.NewErrorDetail(res); err == nil {
			timeout.AddDetail(detail)
		}
		return nil, timeout
	}
	return res, err
}

func (s logService) Wait(ctx context.Context, req *connect.Request[foggarav1.LogWaitRequest]) (*connect.Response[foggarav1.LogWaitResponse], error) {
	bookmark, err := cascade.ParseBookmark(req.Msg.Bookmark)
	if err != nil {
		return nil, err
	}
	l, err := s.log(req.Msg.Name)
	if err != nil {
		return nil, err
	}
	if err := l.Wait(ctx, bookmark); err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.LogWaitResponse{}), nil
}

func (s logService) Read(ctx context.Context, req *connect.Request[foggarav1.LogReadRequest], stream *connect.ServerStream[foggarav1.LogReadResponse]) error {
	l, err := s.log(req.Msg.Name)
	if err != nil {
		return err
	}
	records := l.Read
	if req.Msg.Follow {
		records = l.Tail
		// The headers go out at once, also if the log stays empty.
		if err := stream.Send(nil); err != nil {
			return err
		}
	}
	batch := recordBatch{stream: stream}
	var end, count uint64
	for r, err := range records(ctx, req.Msg.Start) {
		if err != nil {
			// The records before a damaged one are good.
			_ = batch.flush()
			return err
		}
		if err := batch.add(r); err != nil {
			return err
		}
		if count++; count == req.Msg.Count {
			break
		}
		// Nothing may stay in the batch while Tail waits at the end of the log.
		if r.LSN >= end {
			if end = l.Status().Applied; r.LSN >= end {
				if err := batch.flush(); err != nil {
					return err
				}
			}
		}
	}
	return batch.flush()
}

// recordBatch gathers records into responses of a bounded size.
type recordBatch struct {
	stream  *connect.ServerStream[foggarav1.LogReadResponse]
	records []*foggarav1.LogRecord
	bytes   int
}

func (b *recordBatch) add(r cascade.Record) error {
	size := len(r.Payload) + len(r.Proof)
	if len(b.records) == maxBatchItems || b.bytes+size > maxBatchBytes {
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.records = append(b.records, &foggarav1.LogRecord{Lsn: r.LSN, Term: r.Term, Payload: r.Payload, Proof: r.Proof})
	b.bytes += size
	return nil
}

func (b *recordBatch) flush() error {
	if len(b.records) == 0 {
		return nil
	}
	err := b.stream.Send(&foggarav1.LogReadResponse{Records: b.records})
	clear(b.records)
	b.records, b.bytes = b.records[:0], 0
	return err
}
