package core

import (
	"slices"
	"time"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
)

// Job is the decoding of one message, which is too slow to do under a lock.
type Job struct {
	message *message
	body    *body
	pieces  [][]byte
	digests []codeword.Hash
	decodes bool
	payload *codeword.Payload
}

// Delivery is a whole message for the application.
type Delivery struct {
	From    peerstore.Key
	Payload *codeword.Payload
}

// NextJob returns a Job to Run and then to Finish, or nil.
func (c *Core) NextJob() *Job {
	for len(c.jobs) > 0 {
		m := c.jobs[0]
		c.jobs[0], c.jobs = nil, c.jobs[1:]
		if b := m.body; b != nil && b.pieces != nil && b.have == m.Pieces {
			j := &Job{message: m, body: b, pieces: b.pieces, digests: b.digests}
			b.pieces, b.digests = nil, nil
			return j
		}
	}
	return nil
}

// Run uses nothing of the Core.
func (j *Job) Run() {
	h := j.message.header
	j.decodes = slices.ContainsFunc(j.pieces[:h.Pieces], func(piece []byte) bool { return piece == nil })
	j.payload, _ = codeword.Decode(h.Shape, h.PayloadRoot, j.pieces, j.digests) // nil says it all
}

// Finish returns the message, once, and tells the peers. After pieces that
// decode wrongly it starts again with copies, which do not depend on the code:
// other pieces may have given another node the payload.
func (c *Core) Finish(now time.Time, j *Job) (Delivery, bool) {
	m := j.message
	if m.body != j.body {
		return Delivery{}, false
	}
	if j.payload == nil {
		c.counts.Miscoded++
		m.body.clearPieces(m.Shape)
		m.copiesOnly, m.repair = true, repair{}
		c.cfg.Wake()
		return Delivery{}, false
	}
	m.delivered, m.touched, m.body.payload = true, now, j.payload
	c.counts.Delivered++
	if j.decodes {
		c.counts.Decoded++
	}
	if m.repair.rounds > 0 {
		c.counts.Repaired++
	}
	for _, q := range c.queues {
		to := m.contact(q.peer)
		to.out.tell = true
		q.addNote(to)
	}
	return Delivery{m.origin.key, j.payload}, true
}
