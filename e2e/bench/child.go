package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"

	"github.com/foggara/foggara/internal/virtual"
)

// childVariable holds the job of a child process.
const childVariable = "FOGGARA_BENCH_CHILD"

// job is a trial that needs a process of its own, since only a new one can enter
// virtual time or a network namespace. It leaves its network running.
type job struct {
	Settings  settings
	At        cell
	Spreading *spreading
	Path      *pathTrial
}

func (j job) virtual() bool { return j.Path == nil || !j.Path.Kernel }

func (j job) run(ctx context.Context, e *env) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	j.Settings, j.At = e.settings, e.at
	encoded, _ := json.Marshal(j)
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), childVariable+"="+string(encoded))
	if j.virtual() {
		// A simulation runs one packet at a time, and a second processor only adds wake-ups.
		child.Env = append(child.Env, "GOMAXPROCS=1")
	} else {
		isolate(child)
	}
	var complaint bytes.Buffer
	child.Stderr = &complaint
	out, err := child.Output()
	if err != nil {
		return fmt.Errorf("%w: %.2000s", err, bytes.TrimSpace(complaint.Bytes()))
	}
	return json.Unmarshal(out, &e.recorded.Figures)
}

// serveAsChild returns unless this process was started for a job.
func serveAsChild() {
	var j job
	if json.Unmarshal([]byte(os.Getenv(childVariable)), &j) != nil {
		return
	}
	if j.virtual() {
		virtual.Main(j.measure)
	}
	j.measure()
	os.Exit(0)
}

func (j job) measure() {
	e := &env{plan: j.Settings.plan(), samples: j.Settings.Runs, at: j.At, fail: func(err error) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}}
	var err error
	if j.Path != nil {
		err = j.Path.measure(context.Background(), e)
	} else {
		err = j.Spreading.measure(context.Background(), e)
	}
	if err != nil {
		e.fail(err)
	}
	_ = json.NewEncoder(os.Stdout).Encode(e.recorded.Figures)
}
