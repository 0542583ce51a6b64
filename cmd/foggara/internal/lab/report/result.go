package report

// Version is the version of result.json.
const Version = 1

// The clocks that a scenario runs on.
const (
	RealClock    = "real"
	VirtualClock = "virtual"
)

// About says what made a result.
type About struct {
	Version     int    `json:"version"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Clock       string `json:"clock"`
	// Foggara is the program's version, which fixes the default of every setting.
	Foggara string `json:"foggara"`
	// Scenario is the text of the file, and Files that of the matrices which it names.
	Scenario string            `json:"scenario"`
	Files    map[string]string `json:"files,omitempty"`
}

// Settings are the lines that the scenario adds to some nodes' config.toml.
type Settings struct {
	Nodes []string `json:"nodes"`
	Lines []string `json:"lines"`
}

// Result is the content of result.json for one run. Times named "at" are seconds
// since the workloads started, and latencies are one-way, in milliseconds.
type Result struct {
	About
	// Plan is the scenario in words, with its defaults filled in.
	Plan     []string   `json:"plan"`
	Settings []Settings `json:"settings"`
	Seed     uint64     `json:"seed"`
	// Passed is true if every expectation held and every event could be played.
	Passed bool `json:"passed"`
	// Seconds is how long the run was measured, after StartupSeconds of connecting.
	Seconds        float64 `json:"seconds"`
	StartupSeconds float64 `json:"startupSeconds"`
	// TimerDelayMs is the 99th percentile of how late this process's timers
	// fired: about what a busy CPU added to each step of a message.
	TimerDelayMs float64 `json:"timerDelayMs"`
	// SyncDelayMs is the 90th percentile of an fsync beside the nodes' homes,
	// or zero without a log workload.
	SyncDelayMs  float64        `json:"syncDelayMs"`
	Warnings     []string       `json:"warnings"`
	Expectations []Verdict      `json:"expectations"`
	Events       []Event        `json:"events"`
	Latency      []Latency      `json:"latency"`
	Reach        []Reach        `json:"reach"`
	Reachability []Reachability `json:"reachability"`
	Lag          []Lag          `json:"lag"`
	Trees        []Tree         `json:"trees"`
	Nodes        []Node         `json:"nodes"`
}

// Failures describes the events that could not be played and the expectations that did not hold.
func (r *Result) Failures() (failures []string) {
	for _, e := range r.Events {
		if e.Error != "" {
			failures = append(failures, e.Action+" "+e.Detail+": "+e.Error)
		}
	}
	for _, v := range r.Expectations {
		if !v.Passed {
			failures = append(failures, v.Expected+": "+v.Observed)
		}
	}
	return failures
}

// Verdict is the outcome of the expectation on Line of the scenario file.
type Verdict struct {
	Line     int    `json:"line"`
	Expected string `json:"expected"`
	Observed string `json:"observed"`
	Passed   bool   `json:"passed"`
}

// Event is a step of the timeline, as it was played.
type Event struct {
	At     float64 `json:"at"`
	Action string  `json:"action"`
	Detail string  `json:"detail"`
	// Error says why the step could not be played, if it could not.
	Error string `json:"error"`
}

// Latency covers the deliveries that were made on one channel.
type Latency struct {
	Channel    string `json:"channel"`
	Deliveries int    `json:"deliveries"`
	// Missing counts those that were due and never came. They are in no figure here.
	Missing int     `json:"missing"`
	Bytes   uint64  `json:"bytes"`
	MinMs   float64 `json:"minMs"`
	P50Ms   float64 `json:"p50Ms"`
	P90Ms   float64 `json:"p90Ms"`
	P99Ms   float64 `json:"p99Ms"`
	MaxMs   float64 `json:"maxMs"`
	// Percentiles holds the latency at each whole percentile from 0 to 100.
	Percentiles []float64 `json:"percentiles"`
	// Windows are by time of sending, and leave out times with no delivery.
	Windows       []Window `json:"windows"`
	WindowSeconds float64  `json:"windowSeconds"`
}

// Reach says how far one channel's messages got, and when.
type Reach struct {
	Channel  string `json:"channel"`
	Messages int    `json:"messages"`
	// Due counts the deliveries that should have been made, and Missing those that were not.
	Due          int     `json:"due"`
	Missing      int     `json:"missing"`
	MissingShare float64 `json:"missingShare"`
	// Conflicting counts the messages that arrived in two versions.
	Conflicting int `json:"conflicting"`
	// TwoThirds is the time until more than two thirds of the set, by weight, had
	// a message, and All until every node had it that it was due at.
	TwoThirds Times `json:"twoThirds"`
	All       Times `json:"all"`
	// Each lists the messages, unless they are very many.
	Each []Message `json:"each,omitempty"`
}

// Times are percentiles over all messages. One that falls on a message that
// never got that far is left out.
type Times struct {
	P50Ms *float64 `json:"p50Ms,omitempty"`
	P90Ms *float64 `json:"p90Ms,omitempty"`
	P99Ms *float64 `json:"p99Ms,omitempty"`
	MaxMs *float64 `json:"maxMs,omitempty"`
	Never int      `json:"never"`
}

// Message is how long one message took. A time that was never reached is left out.
type Message struct {
	At          float64  `json:"at"`
	From        string   `json:"from"`
	TwoThirdsMs *float64 `json:"twoThirdsMs,omitempty"`
	AllMs       *float64 `json:"allMs,omitempty"`
}

// Window covers the deliveries that were sent in a short time from At.
type Window struct {
	At         float64 `json:"at"`
	Deliveries int     `json:"deliveries"`
	P50Ms      float64 `json:"p50Ms"`
	P99Ms      float64 `json:"p99Ms"`
}

// Reachability counts the ordered pairs of the validator set in which the
// first reports the second as reachable.
type Reachability struct {
	At        float64 `json:"at"`
	Reachable int     `json:"reachable"`
	Pairs     int     `json:"pairs"`
}

// Lag is how many records each running node is behind the log's writer.
type Lag struct {
	At      float64           `json:"at"`
	Records map[string]uint64 `json:"records"`
}

// Tree says who fed the log to whom. Feeders has every running node but the
// writer, with an empty feeder for a node that had none.
type Tree struct {
	At      float64           `json:"at"`
	Writer  string            `json:"writer"`
	Feeders map[string]string `json:"feeders"`
}

// Node is one node's totals while the run was measured. Bytes are UDP payload.
type Node struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	PeerID string `json:"peerId"`
	// Weight is zero if the scenario gives none, and Faulty lists the node's faults.
	Weight uint64 `json:"weight"`
	Faulty string `json:"faulty"`
	// Upload is what it wrote to streams, by protocol, without QUIC's own bytes.
	Upload        map[string]uint64 `json:"upload"`
	SentBytes     uint64            `json:"sentBytes"`
	ReceivedBytes uint64            `json:"receivedBytes"`
	// LostPackets fell to a link's loss, and CutPackets to a partition or cut.
	LostPackets uint64 `json:"lostPackets"`
	CutPackets  uint64 `json:"cutPackets"`
	// Drops counts the validator messages that this node dropped, by reason.
	Drops map[string]uint64 `json:"drops"`
}
