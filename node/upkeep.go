package node

import (
	"context"
	"fmt"
	"time"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node/internal/machine"
)

const (
	upkeepInterval = 2 * time.Second
	// clockStep is the least change of the clock that is logged.
	clockStep = time.Minute
)

// upkeep looks after the home, and notices changes to the machine, until ctx ends.
func (n *Node) upkeep(ctx context.Context) {
	for last := time.Now(); wait.Sleep(ctx, upkeepInterval); {
		n.warnings.setError("lock", "", n.lock.renew())
		n.warnings.setError(formatName, "cannot record the home's files: ", n.home.recordHeld(false))
		n.warnings.set("open files", openFilesWarning(machine.OpenFiles()))

		now := time.Now()
		// Round strips the monotonic reading, which setting the clock does not move.
		if step := now.Round(0).Sub(last.Round(0)) - now.Sub(last); step.Abs() >= clockStep {
			log.Warnf("this machine's clock has been moved by %v: keep it right with NTP", step.Round(time.Second))
		}
		last = now
	}
}

func openFilesWarning(open, limit uint64) string {
	if limit == 0 || open < limit-limit/10 {
		return ""
	}
	return fmt.Sprintf("%d files are open, and the limit is %d: %s", open, limit, dial.OpenFilesRemedy)
}
