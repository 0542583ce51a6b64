package wait

// Signal wakes the reader of c, a channel with room for one, and never blocks.
// Signals that the reader has not taken yet count as one.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
