// Package cascade replicates named, append-only logs down a tree of relays.
//
// A writer seals each batch of records with its node key. Followers store and
// forward whole sealed batches, so a relay need not be trusted: it can delay
// records, but cannot alter, skip or invent one. Nothing is acknowledged,
// served, forwarded or announced before it is synced to disk, and a follower's
// slot keeps the records that it still needs on every node above it.
//
// Append waits for no follower, so a promotion can lose the old writer's last
// records; [Log.AppendReplicated] waits for trusted ones. A writer can publish
// its application's state with [Log.PutSnapshot], so that a node which comes
// after pruning can start from there. The package elects no writer and does not
// restrict who may read a log.
//
// [Relay] holds the rules for slots and does no I/O. [Service] and [Log] run it,
// and the rules for terms, seals and stalls, on a libp2p host.
package cascade
