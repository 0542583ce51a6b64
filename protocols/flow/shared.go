package flow

// Shared is data that several Writers of one Budget queue, and that it counts once.
type Shared struct {
	data   []byte
	queues int // guarded by the pool's lock
}

// Share wraps data, which must not change afterwards.
func Share(data []byte) *Shared { return &Shared{data: data} }

// enter counts s into a queue that holds backlog bytes. For an empty queue, one
// item at a time may overdraw the pool, so that any item can leave.
func (s *Shared) enter(p *pool, backlog int, overdraw bool) bool {
	n := len(s.data)
	if s.queues > 0 {
		n = 0
	}
	switch {
	case p.lends(n, backlog), backlog == 0 && n == 0:
	case overdraw && p.passing == nil:
		p.passing = s
	default:
		return false
	}
	s.queues++
	p.used += n
	p.lent += n
	p.overdraw(n)
	return true
}

func (s *Shared) leave(p *pool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.queues--; s.queues == 0 {
		p.used -= len(s.data)
		p.lent -= len(s.data)
		p.overdraw(-len(s.data))
		if p.passing == s {
			p.passing = nil
		}
	}
}
