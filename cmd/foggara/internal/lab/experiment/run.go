package experiment

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/scenario"
)

// Runner starts the processes.
type Runner struct {
	// Command is this program, with the arguments that make it call Child.
	Command []string
	// Foggara is the program's version, for the results.
	Foggara string
	Virtual bool
	// Stderr takes the nodes' logs.
	Stderr io.Writer
	// OnEvent gets a line for each thing that happens, and OnStatus one that
	// replaces the last. A sweep calls them from several goroutines.
	OnEvent, OnStatus func(line string)
}

func (r Runner) about(about report.About) report.About {
	about.Foggara, about.Clock = r.Foggara, report.RealClock
	if r.Virtual {
		about.Clock = report.VirtualClock
	}
	return about
}

// Run plays a scenario that has no sweep.
func (r Runner) Run(ctx context.Context, e *scenario.Experiment) (*report.Result, error) {
	return r.run(ctx, e.Source, scenario.Point{})
}

// run plays one point, with more variables in the child's environment.
func (r Runner) run(ctx context.Context, source scenario.Source, point scenario.Point, env ...string) (*report.Result, error) {
	dir, err := os.MkdirTemp("", "foggara-scenario-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	child := exec.CommandContext(ctx, r.Command[0], r.Command[1:]...)
	child.Stderr, child.Env = r.Stderr, append(env, os.Environ()...)
	stdin, inErr := child.StdinPipe()
	stdout, outErr := child.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return nil, err
	}
	if err := child.Start(); err != nil {
		return nil, err
	}
	// If the child has failed already, its exit says more than this write would.
	_ = json.NewEncoder(stdin).Encode(job{Source: source, Point: point, Virtual: r.Virtual, Dir: dir})

	var last update
	for updates := json.NewDecoder(stdout); last.Result == nil && last.Error == ""; {
		if last = (update{}); updates.Decode(&last) != nil {
			_ = stdin.Close()
			break
		}
		if last.Event != "" {
			r.OnEvent(last.Event)
		} else if last.Status != "" {
			r.OnStatus(last.Status)
		}
	}
	switch err := child.Wait(); {
	case last.Result != nil:
		last.Result.About = r.about(last.Result.About)
		return last.Result, nil
	case last.Error != "":
		return nil, errors.New(last.Error)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		return nil, fmt.Errorf("the process of the run ended without a result (%w): if it ran out of memory, use fewer nodes or --jobs 1", err)
	}
}
