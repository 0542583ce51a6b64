// Package cli is the foggara command line. It parses, calls and prints, and
// holds no protocol logic.
//
// Results go to stdout, as tables or as JSON; progress goes to stderr. A
// command that fails returns an error, which becomes one line on stderr.
package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	homeFlag string
	json     bool

	transport *http.Transport
}

// Main runs the process's command line and returns its exit code. The first
// SIGINT or SIGTERM cancels the command's context; a second ends the process.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	return a.execute(ctx, os.Args[1:])
}

func (a *app) execute(ctx context.Context, args []string) int {
	root := newRootCommand(a)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if a.transport != nil {
		a.transport.CloseIdleConnections()
	}
	if err == nil {
		return 0
	}
	a.notef("foggara: %s", explain(err))
	return 1
}

// home returns the home directory: --home, else FOGGARA_HOME, else ~/.foggara.
func (a *app) home() (string, error) {
	if a.homeFlag != "" {
		return a.homeFlag, nil
	}
	if dir := os.Getenv("FOGGARA_HOME"); dir != "" {
		return expandHome(dir)
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("no home directory (%w): name one with --home or FOGGARA_HOME", err)
	}
	return filepath.Join(user, ".foggara"), nil
}
