// Package heads gossips heads: short byte strings, such as hashes, that say
// what exists and who has it.
//
// An application announces its current heads on a topic. Every node on that
// topic learns each origin's latest heads, signed by that origin, also if it
// joins late, returns from a partition, or the origin has gone.
//
// The package promises the latest state, not every step: an announcement that
// is replaced quickly may never be heard. A head is only a claim, so use it to
// decide what to fetch and check what you fetch. Nothing is stored on disk.
//
// [Broadcaster] is the state machine for one topic and does no I/O. [Service]
// runs one for each [Topic], and feeds it from gossipsub and from a repair
// protocol on direct streams.
package heads
