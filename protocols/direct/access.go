package direct

import "github.com/foggara/foggara/protocols/direct/internal/pb"

// role is what a peer is to this node.
type role uint8

const (
	outsider role = iota // connected, and has not passed the network check
	member
	validator
)

// limits bound what the peers of one role can have at this node. Each stream
// and each large payload takes a second libp2p stream, and all of them stay
// well inside what a node allows a peer, so that votes and logs keep room.
type limits struct {
	// streams and requests are for each peer. A caller sends half as many
	// requests at once, which leaves room for cancelled handlers to end.
	streams, requests int
	// allStreams and allRequests are for all such peers together; 0 is no bound.
	allStreams, allRequests int
}

var (
	validatorLimits = limits{streams: 64, requests: 32}
	memberLimits    = limits{streams: 16, requests: 8, allStreams: 512, allRequests: 128}
)

// admit says whether a peer gets the listener or handler that has these
// options, which are nil if there is none. An outsider learns no names.
func admit(who role, served *options) pb.Status {
	switch {
	case who == outsider:
		return pb.Status_STATUS_FORBIDDEN
	case served == nil:
		return pb.Status_STATUS_UNKNOWN_NAME
	case who == member && !served.members:
		return pb.Status_STATUS_FORBIDDEN
	}
	return pb.Status_STATUS_OK
}
