package peerstore

import "time"

// alarm is a timer that the Store's lock guards. Once stopped or set again, it
// does not run its old function, even if the timer had already fired.
type alarm struct {
	timer *time.Timer
	due   time.Time
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
	*a = alarm{}
}

// setAlarm runs f under the lock after d. The caller holds the lock.
func (s *Store) setAlarm(a *alarm, d time.Duration, f func()) {
	a.stop()
	if s.tasks.Cancelled() {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if a.timer == timer {
			*a = alarm{}
			f()
		}
	})
	*a = alarm{timer, time.Now().Add(d)}
}
