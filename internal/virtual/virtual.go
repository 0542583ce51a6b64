// Package virtual lets a program that is not a test run in virtual time.
package virtual

import (
	"flag"
	"os"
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
