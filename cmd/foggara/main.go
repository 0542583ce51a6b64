// Command foggara runs a node of a validator network, and controls it.
// Run "foggara help" for its commands.
package main

import (
	"os"

	"github.com/foggara/foggara/cmd/foggara/internal/cli"
)

func main() { os.Exit(cli.Main()) }
