// Command bench measures Foggara, through its public API and with default
// settings, beside its rivals and beside the bare libp2p transport. Everything
// runs in this process, on loopback. docs/benchmark.md has the methods.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"time"
)

func main() {
	serveAsChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process at once
	if err := run(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	var s settings
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	cases := flags.String("cases", strings.Join(caseNames(), ","), "the cases to run, separated by commas")
	only := flags.String("only", "", "run only the trials whose name, as the progress lines print it, matches this `regexp`")
	flags.IntVar(&s.Runs, "runs", 0, "samples of each figure (default 7, or 1 with --quick)")
	flags.DurationVar(&s.Duration, "duration", 0, "length of a throughput sample; the other phases scale with it (default 1s, or 50ms with --quick)")
	flags.BoolVar(&s.Quick, "quick", false, "a smoke run on tiny networks, whose figures mean nothing")
	check := flags.Bool("check", false, "exit with status 1 and name each target that was missed")
	jsonPath := flags.String("json", "", "write the result to this `file`")
	profiles := flags.String("cpuprofile", "", "write a CPU profile of each of Foggara's samples into this `directory`")
	dir := flags.String("dir", "", "keep logs under this `directory`, which should be on a real disk (default: the temporary directory)")
	render := flags.String("render", "", "measure nothing and take the result from this JSON `file`")
	doc := flags.String("doc", "", "rewrite the figures in this Markdown `page`, and the chart beside it")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: choose cases with --cases", flags.Arg(0))
	}
	filter, err := regexp.Compile("(?i)" + *only)
	if err != nil {
		return fmt.Errorf("--only: %w", err)
	}
	s.Cases = strings.Fields(strings.ReplaceAll(strings.ToLower(*cases), ",", " "))
	runs, duration := 7, time.Second
	if s.Quick {
		runs, duration = 1, 50*time.Millisecond
	}
	s.Runs, s.Duration = cmp.Or(s.Runs, runs), cmp.Or(s.Duration, duration)
	if err := s.validate(); err != nil {
		return err
	}

	var res *result
	if *render != "" {
		res, err = loadResult(*render)
	} else {
		r := runner{settings: s, filter: filter, profiles: *profiles, dir: *dir, progress: stderr}
		res, err = r.run(ctx)
	}
	if err != nil {
		return err
	}
	res.judge()

	// The tables go first, so that a path which cannot be written loses no run.
	_, err = io.WriteString(stdout, res.markdown(""))
	errs := []error{err}
	if *jsonPath != "" {
		errs = append(errs, res.save(*jsonPath))
	}
	if *doc != "" {
		errs = append(errs, res.rewrite(*doc))
	}
	for _, failure := range res.Failures {
		errs = append(errs, errors.New("failed: "+failure))
	}
	if *check {
		for _, miss := range res.misses() {
			errs = append(errs, errors.New(miss))
		}
	}
	return errors.Join(errs...)
}
