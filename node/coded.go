package node

import "github.com/foggara/foggara/protocols/coded"

// Coded returns the service that brings large payloads to every validator.
func (n *Node) Coded() *coded.Service { return n.coded }

func (n *Node) startCoded() (err error) {
	or(&n.cfg.Coded.Pacer, n.cfg.Broadcast.Pacer)
	or(&n.cfg.Coded.Budget, n.cfg.Broadcast.Budget)
	if n.coded, err = coded.New(n.host, n.identity, n.broadcaster, n.cfg.Coded); err != nil {
		return err
	}
	n.onClose(n.coded.Close)
	return nil
}

func (c collector) collectCoded(s series) {
	stats := c.node.coded.Stats()
	for as, count := range map[string]uint64{"shares": stats.Sent - stats.SentAsCopies, "copies": stats.SentAsCopies} {
		s.with("as", as).counter("coded_sent_messages_total", "Coded messages that this node sent.", count)
	}
	for as, count := range map[string]uint64{"shares": stats.PiecesSent, "copies": stats.CopiesSent} {
		s.with("as", as).counter("coded_sent_pieces_total", "Pieces sent, of any origin.", count)
	}
	for use, count := range map[string]uint64{"stored": stats.PiecesStored, "unused": stats.PiecesUnused} {
		s.with("use", use).counter("coded_received_pieces_total", "Pieces received.", count)
	}
	s.counter("coded_received_messages_total", "Coded messages that arrived whole.", stats.Delivered)
	s.counter("coded_decoded_messages_total", "Those that needed parity.", stats.Decoded)
	s.counter("coded_repaired_messages_total", "Those for which this node asked for copies.", stats.Repaired)
	s.counter("coded_evicted_messages_total", "Messages whose pieces made room for others.", stats.Evicted)
	s.gauge("coded_held_bytes", "Memory for pieces.", float64(stats.HeldBytes))
	s.gauge("coded_inbox_messages", "Coded messages waiting for the application.", float64(stats.InboxMessages))
	s.gauge("coded_inbox_bytes", "Their memory.", float64(stats.InboxBytes))
	d := stats.Drops
	for reason, count := range map[string]uint64{
		"inbox_full": d.InboxFull, "incomplete": d.Incomplete, "invalid": d.Invalid, "miscoded": d.Miscoded,
		"too_few_relays": d.TooFewRelays, "unexpected": d.Unexpected, "no_room": d.NoRoom,
		"unknown_origin": d.UnknownOrigin, "too_large": d.TooLarge, "old": d.Old,
	} {
		s.with("reason", reason).counter("coded_dropped_total", "Coded messages, headers and pieces that were refused or lost.", count)
	}
}
