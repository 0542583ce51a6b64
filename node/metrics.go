package node

import (
	"cmp"

	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/flow"
)

// Metrics returns the node's Prometheus metrics, for an application's own
// registry. They are read when scraped, and cost nothing in between.
// docs/operations.md lists them.
func (n *Node) Metrics() prometheus.Collector { return collector{n} }

type collector struct{ node *Node }

// Describe is empty, which makes the collector unchecked: series come and go
// with validators, topics and logs.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := series{out: out}
	c.collectNode(s)
	c.collectValidators(s)
	c.collectCoded(s)
	c.collectDirect(s)
	c.collectChannels(s)
	c.collectRelay(s)
	c.collectHeads(s)
	c.collectGossip(s)
	c.collectSecrets(s)
	for _, l := range c.node.logs.Logs() {
		collectLog(s.with("log", l.Name()), l.Status())
	}
}

func (c collector) collectNode(s series) {
	n := c.node
	s.with("network", n.network.Name).with("peer", n.ID().String()).gauge("info", "Always 1; the labels name the node.", 1)
	s.gauge("peers", "Connected peers.", float64(len(n.host.Network().Peers())))
	s.gauge("members", "Connected peers that are on this network.", float64(len(n.membership.Members())))
	s.gauge("warnings", "Warnings that the node has for its operator.", float64(len(n.Warnings())))

	budget := n.cfg.Broadcast.Budget
	s.gauge("memory_limit_bytes", "The memory setting.", float64(budget.Limit()))
	for _, pool := range []flow.Pool{flow.Inboxes, flow.Queues, flow.Stores} {
		s := s.with("pool", pool.String())
		s.gauge("memory_pool_bytes", "One pool's part of the memory setting.", float64(budget.Size(pool)))
		s.gauge("memory_used_bytes", "What a pool holds, or has promised to senders.", float64(budget.Used(pool)))
	}

	s.gauge("bans", "Bans in force.", float64(len(n.bans.All())))
	n.traffic.Each(func(id protocol.ID, in, out uint64) {
		for direction, bytes := range map[string]uint64{"in": in, "out": out} {
			s.with("protocol", cmp.Or(string(id), "none")).with("direction", direction).counter("protocol_bytes_total", "Bytes of streams.", bytes)
		}
	})

	stats := n.limits.Stats()
	for what, count := range map[string]uint64{"handshake": stats.RefusedHandshakes, "stream": stats.RefusedStreams, "peer": stats.Evicted} {
		s.with("what", what).counter("limit_refusals_total", "Handshakes and streams refused, and peers evicted, at a limit.", count)
	}
	if self := n.identity.View().Self(); !self.Key.IsZero() {
		s.gauge("binding_valid", "1 if this node holds a valid binding or pin.", truth(self.Err == nil))
		if !self.Expiry.IsZero() {
			s.gauge("binding_expiry_timestamp_seconds", "When this node's binding expires.", float64(self.Expiry.Unix()))
		}
	}
}

func (c collector) collectValidators(s series) {
	b := c.node.broadcaster
	targets := b.Targets()
	s.gauge("validators", "Validators in the set.", float64(len(targets)))
	s.gauge("validators_reachable", "Validators with a live peering, this node left out.", float64(b.ReachableValidatorCount(targets)))
	for reason, count := range b.Stats().Drops {
		s.with("reason", reason.String()).counter("messages_dropped_total", "Messages that were refused or lost.", count)
	}
	// Only validators have peerings.
	if c.node.identity.View().Self().Key.IsZero() {
		return
	}
	s.gauge("validators_reachable_weight_ratio", "The share of the set's weight with a live peering, and this node's own.", b.Weight().Share())
	seen := map[string]bool{}
	for _, v := range b.Validators() {
		// Whole keys run to kilobytes, and two equal label sets would fail the scrape.
		label := v.Key.Short()
		if seen[label] {
			label = v.Key.String()
		}
		seen[label] = true
		if v.State != broadcast.Self {
			collectPeering(s.with("validator", label).with("name", v.Name), v)
		}
	}
}

func collectPeering(s series, v broadcast.Status) {
	s.gauge("validator_reachable", "1 if there is a live peering.", truth(v.State == broadcast.Reachable))
	if v.State == broadcast.Reachable {
		s.gauge("validator_rtt_seconds", "Round-trip time of the peering's heartbeats.", v.RTT.Seconds())
	}
	for lane, l := range v.Lanes {
		collectTraffic(s.with("lane", broadcast.Lane(lane).String()), "", l)
	}
}

// collectChannels sums the validators, whose number would multiply that of the channels.
func (c collector) collectChannels(s series) {
	for _, channel := range c.node.broadcaster.Channels() {
		s, stats := s.with("channel", channel.Name()), channel.Stats()
		collectTraffic(s, "channel_", stats.LaneStats)
		for reason, count := range stats.Drops {
			s.with("reason", reason.String()).counter("channel_dropped_total", "Messages that were refused or lost.", count)
		}
	}
}

func collectTraffic(s series, prefix string, l broadcast.LaneStats) {
	s.gauge(prefix+"queue_messages", "Messages waiting to be sent.", float64(l.QueuedMessages))
	s.gauge(prefix+"queue_bytes", "Bytes waiting to be sent.", float64(l.QueuedBytes))
	s.gauge(prefix+"inbox_messages", "Messages waiting for the application.", float64(l.InboxMessages))
	s.gauge(prefix+"inbox_bytes", "Bytes waiting for the application.", float64(l.InboxBytes))
	s.counter(prefix+"sent_messages_total", "Messages sent.", l.SentMessages)
	s.counter(prefix+"sent_bytes_total", "Payload bytes sent.", l.SentBytes)
	s.counter(prefix+"received_messages_total", "Messages received.", l.ReceivedMessages)
	s.counter(prefix+"received_bytes_total", "Payload bytes received.", l.ReceivedBytes)
}

func (c collector) collectHeads(s series) {
	for _, t := range c.node.heads.Topics() {
		s, stats := s.with("topic", t.Name()), t.Stats()
		s.gauge("heads_peers", "Connected peers on the topic.", float64(stats.Peers))
		s.gauge("heads_origins", "Origins whose heads are held.", float64(stats.Origins))
		for reason, count := range stats.Drops {
			s.with("reason", string(reason)).counter("heads_dropped_total", "Announcements dropped.", count)
		}
	}
}

func collectLog(s series, l cascade.Status) {
	for _, state := range []cascade.State{cascade.StateOK, cascade.StateCatchingUp, cascade.StateNoFeeder, cascade.StatePruned, cascade.StateDiverged} {
		s.with("state", state.String()).gauge("log_state", "1 for the log's state.", truth(l.State == state))
	}
	behind := func(lsn, of uint64) float64 { return float64(of - min(lsn, of)) }
	s.gauge("log_writer", "1 if this node writes the log.", truth(l.Role == cascade.RoleWriter))
	s.gauge("log_fault", "1 after a storage failure or damage.", truth(l.Fault != ""))
	s.gauge("log_conflicts", "Writers that sealed records which this node cannot accept.", float64(len(l.Conflicts)))
	s.gauge("log_term", "The highest term known.", float64(l.Term))
	s.gauge("log_first_lsn", "The oldest record held.", float64(l.First))
	s.gauge("log_applied_lsn", "The last record synced here.", float64(l.Applied))
	s.gauge("log_confirmed_lsn", "The last record synced here and on every node below.", float64(l.Confirmed))
	s.gauge("log_lag_records", "Sealed records heard of and not yet applied.", behind(l.Applied, l.Head))
	s.gauge("log_size_bytes", "Size of the batches held.", float64(l.Bytes))
	s.counter("log_sent_bytes_total", "Bytes of batches sent to followers.", l.SentBytes)
	s.gauge("log_missed_records", "Records that were pruned before this node began.", float64(l.Missed))
	s.counter("log_replica_timeouts_total", "Appends that did not get their replicas in time.", l.ReplicaTimeouts)
	s.gauge("log_snapshots", "Snapshots held.", float64(l.Snapshots.Held))
	s.gauge("log_snapshot_lsn", "The LSN of the newest snapshot held.", float64(l.Snapshots.Newest))
	s.gauge("log_snapshot_pending_bytes", "What the snapshot being fetched still lacks.", behind(l.Snapshots.Fetched, l.Snapshots.Fetching.Bytes))
	s.counter("log_snapshot_sent_bytes_total", "Bytes of snapshots sent to other nodes.", l.Snapshots.SentBytes)
	s.counter("log_snapshot_received_bytes_total", "Bytes of snapshots received from other nodes.", l.Snapshots.ReceivedBytes)
	s.counter("log_snapshot_dropped_peers_total", "Sources of a snapshot that lied or stalled.", l.Snapshots.DroppedPeers)
	s.gauge("log_slots", "Slots held for followers.", float64(len(l.Slots)))
	for _, slot := range l.Slots {
		s := s.with("follower", slot.ID.String())
		s.gauge("log_slot_connected", "1 if the slot's follower is connected.", truth(slot.Connected))
		s.gauge("log_slot_lag_records", "Records applied here that the slot has not confirmed.", behind(slot.Confirmed, l.Applied))
	}
}

// series emits metrics that share some labels.
type series struct {
	out           chan<- prometheus.Metric
	names, values []string
}

func (s series) with(name, value string) series {
	// Full slice expressions, so that siblings do not share a backing array.
	n := len(s.names)
	return series{s.out, append(s.names[:n:n], name), append(s.values[:n:n], value)}
}

func (s series) gauge(name, help string, v float64) { s.emit(name, help, prometheus.GaugeValue, v) }

func (s series) counter(name, help string, v uint64) {
	s.emit(name, help, prometheus.CounterValue, float64(v))
}

func (s series) emit(name, help string, kind prometheus.ValueType, v float64) {
	desc := prometheus.NewDesc("foggara_"+name, help, s.names, nil)
	m, err := prometheus.NewConstMetric(desc, kind, v, s.values...)
	if err != nil {
		m = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- m
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
