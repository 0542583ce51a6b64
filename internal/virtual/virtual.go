// Package virtual lets a program that is not a test run in virtual time, and a test do so cheaply.
package virtual

import (
	"flag"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
)

// Main calls run in a synctest bubble, and then ends the process. Only a test can
// start a bubble, so the process becomes one: call it in a child that does nothing else.
func Main(run func()) {
	testing.Init()
	_ = flag.CommandLine.Parse(nil)
	test := func(t *testing.T) {
		synctest.Test(t, func(*testing.T) {
			run()
			os.Exit(0)
		})
	}
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "virtual", F: test}}, nil, nil)
}

// RunTests is the TestMain of a package whose tests simulate networks. It trades memory for
// CPU, and since a simulation runs one packet at a time, a second processor only adds wake-ups.
func RunTests(m *testing.M) {
	debug.SetGCPercent(400)
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	m.Run()
}
