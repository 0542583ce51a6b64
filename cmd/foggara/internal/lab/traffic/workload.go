package traffic

import "time"

// Kind is what a workload sends.
type Kind string

// The kinds of workload.
const (
	// Votes has every sender broadcast, each round.
	Votes Kind = "votes"
	// Proposals has the senders take turns to broadcast.
	Proposals Kind = "proposals"
	// Appends has the log's writer append a record.
	Appends Kind = "log"
	// Heads has every sender announce a new head.
	Heads Kind = "heads"
)

// Channel is the way by which something is delivered.
type Channel string

// The channels.
const (
	Urgent         Channel = "urgent"
	Bulk           Channel = "bulk"
	Coded          Channel = "coded"
	Gossipsub      Channel = "gossipsub"
	GossipsubVotes Channel = "gossipsub-votes"
	Log            Channel = "log"
	HeadsTopic     Channel = "heads"
)

// Channels lists them in the order of a report.
var Channels = []Channel{Urgent, Bulk, Coded, Gossipsub, GossipsubVotes, Log, HeadsTopic}

// ToAll reports whether the channel is for every node, and not only for the validator set.
func (c Channel) ToAll() bool { return c == Log || c == HeadsTopic }

// MinSize is the smallest payload, which just holds the time of sending.
const MinSize = 32

// Topic is where sample heads are announced.
const Topic = "sample"

// Workload is a send that repeats.
type Workload struct {
	Kind    Kind
	Channel Channel
	Every   time.Duration
	Size    int
	// From names the senders. Nil is the validator set as it stands.
	From []string
	// Start and Stop count from the start of the traffic. A zero Stop is never.
	Start, Stop time.Duration
}

// Sample is one message of a workload.
type Sample struct {
	Channel Channel
	From    string
	// Sent counts from the start of the traffic. No two samples have the same.
	Sent time.Duration
	Size int
}

// Delivery is one sample that reached one node.
type Delivery struct {
	Sample
	To      string
	Latency time.Duration
	// Other is set on the second version of a sample whose sender equivocated.
	Other bool
}
