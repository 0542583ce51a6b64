// Package experiment runs scenarios, each in a process of its own: only a new
// process can enter virtual time, and it gives its memory back when it ends.
package experiment

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/scenario"
	"github.com/foggara/foggara/internal/virtual"
)

// job is what a child reads from stdin.
type job struct {
	Source  scenario.Source
	Point   scenario.Point
	Virtual bool
	Dir     string
}

// update is a line that a child writes. The last has Result or Error.
type update struct {
	Event, Status, Error string         `json:",omitempty"`
	Result               *report.Result `json:",omitempty"`
}

// Child does the job that stdin holds, and ends the process. It stops early
// when stdin closes, since its parent has then gone.
func Child(stdin io.Reader, stdout io.Writer) error {
	var j job
	in := bufio.NewReader(stdin)
	if err := json.NewDecoder(in).Decode(&j); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, in)
		_ = os.RemoveAll(j.Dir)
		os.Exit(1)
	}()
	s, err := j.Source.At(j.Point)
	if err != nil {
		return err
	}
	send := func(u update) {
		line, _ := json.Marshal(u)
		_, _ = stdout.Write(append(line, '\n'))
	}
	run := func() {
		result, err := s.Run(context.Background(), scenario.Options{
			Dir: j.Dir, OnEvent: func(line string) { send(update{Event: line}) }, OnStatus: func(line string) { send(update{Status: line}) },
		})
		if err != nil {
			send(update{Error: err.Error()})
		} else {
			send(update{Result: result})
		}
		os.Exit(0)
	}
	if !j.Virtual {
		run()
	}
	virtual.Main(run)
	return nil
}
