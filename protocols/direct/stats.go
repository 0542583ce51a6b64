package direct

import (
	"sync/atomic"

	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

// Stats counts what a Service has done.
type Stats struct {
	// OpenStreams is the number of streams now, and Streams the number so far,
	// both dialled and accepted.
	OpenStreams int
	Streams     uint64
	// RequestsSent counts those that left this node, and RequestsHandled those for which a handler ran.
	RequestsSent, RequestsHandled uint64
	// SentBytes and ReceivedBytes count the data of streams and the payloads of requests and replies.
	SentBytes, ReceivedBytes uint64
	// UnknownName, Forbidden and Busy count the streams and requests that this node refused.
	UnknownName, Forbidden, Busy uint64
}

type counts struct {
	streams, sent, handled, bytesOut, bytesIn atomic.Uint64
	refused                                   [pb.Status_STATUS_FAILED]atomic.Uint64
}

// refuse counts a refusal, and returns it as a message.
func (c *counts) refuse(status pb.Status) *pb.Reply {
	c.refused[status].Add(1)
	return &pb.Reply{Status: status}
}

// Stats returns the counts since New.
func (s *Service) Stats() Stats {
	c := &s.counts
	return Stats{
		OpenStreams: len(s.open()), Streams: c.streams.Load(),
		RequestsSent: c.sent.Load(), RequestsHandled: c.handled.Load(),
		SentBytes: c.bytesOut.Load(), ReceivedBytes: c.bytesIn.Load(),
		UnknownName: c.refused[pb.Status_STATUS_UNKNOWN_NAME].Load(),
		Forbidden:   c.refused[pb.Status_STATUS_FORBIDDEN].Load(),
		Busy:        c.refused[pb.Status_STATUS_BUSY].Load(),
	}
}
