package broadcast

// contest is what a node knows when a validator's hello asks for a peering. Its
// rules leave the two with exactly one, whether their hellos crossed, the peer
// restarted, or a second node runs with the peer's ID.
type contest struct {
	lower        bool  // this node has the lower peer ID
	ownHello     rival // this node's own hello, if it is unanswered
	live         rival // the live peering
	sameInstance bool  // the hello comes from the process that has the live peering
}

// rival is the state of something that competes with the hello.
type rival uint8

const (
	absent    rival = iota
	untested        // it was there first, and has not yet had its time to answer
	answering       // it answered in that time
	silent          // it did not
	newer           // it began after the hello came
)

// verdict is what to do about the hello. After the first two, ask again.
type verdict uint8

const (
	awaitOwnHello verdict = iota
	probeLive
	refuseCrossed
	refuseDuplicate
	acceptHello   // and end the rivals
	acceptRestart // and close the connections of the process before too
)

func (c contest) decide() verdict {
	switch {
	// Of two crossed hellos, that of the lower peer ID wins, unless it went into a dead connection.
	case c.lower && c.ownHello == untested:
		return awaitOwnHello
	case c.live == newer, c.ownHello == answering, c.lower && c.ownHello == newer:
		return refuseCrossed
	case c.live == untested:
		return probeLive
	case c.live == answering && c.sameInstance:
		return refuseCrossed
	case c.live == answering:
		return refuseDuplicate
	case c.live == silent && !c.sameInstance:
		return acceptRestart
	}
	return acceptHello
}
