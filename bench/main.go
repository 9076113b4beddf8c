// Command bench measures levee and its peers on real Redis and PostgreSQL servers.
//
//	GOWORK=off go run .                      every case
//	GOWORK=off go run . -rows ^target/       the cases that have targets
//	GOWORK=off go run . -doc                 also rewrite ../docs/performance.md and .svg
//	GOWORK=off go run . -rows /hit-64$ -contenders ^levee$ -cpuprofile cpu.prof
//
// cases.go lists the benchmark cases, each of which is one row of the results. The
// implementations in a case run in interleaved rounds, so that changes in the machine's
// speed affect them equally. A wrong value or an unexpected load count fails the case
// and the command. A missed target is only reported.
//
// levee uses its default settings. Peers are configured as their docs recommend, and
// receive preformatted Redis keys, whereas levee formats its keys while timed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

const docPath = "../docs/performance.md"

// options are the command's flags.
type options struct {
	casePattern, implPattern regexp.Regexp
	rounds, shrink           int
	duration                 time.Duration
	cpuProfile, memProfile   string
	doc, list                bool

	// redisTimeout is for tests, which must pass on a machine of any speed. No flag
	// sets it, so the command always measures levee's default.
	redisTimeout time.Duration
}

// scaleCount applies -shrink to a count.
func (o *options) scaleCount(n int) int { return max(n/o.shrink, 4) }

func main() {
	opts, err := parseFlags(os.Args[1:])
	if err == nil {
		// An interrupt cancels the run, whose cleanups remove the servers' files.
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = runInScope(ctx, func(s *scope) { runCommand(s, opts, os.Stdout) })
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (*options, error) {
	var o options
	all := regexp.MustCompile("")
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.TextVar(&o.casePattern, "rows", all, "run the cases whose id matches this `regexp`")
	flags.TextVar(&o.implPattern, "contenders", all, "run the implementations whose name matches this `regexp`")
	flags.IntVar(&o.rounds, "rounds", 5, "iterations per implementation in each case; slow cases, and those without a target, run fewer")
	flags.DurationVar(&o.duration, "duration", 300*time.Millisecond, "duration of an iteration; some cases do a fixed amount of work")
	flags.IntVar(&o.shrink, "shrink", 1, "divide key counts and the sizes of large values by this factor, for a quick run")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of the timed sections to `file`")
	flags.StringVar(&o.memProfile, "memprofile", "", "write an allocation profile of the timed sections to `file`")
	flags.BoolVar(&o.doc, "doc", false, "rewrite the tables in "+docPath+" and its chart")
	flags.BoolVar(&o.list, "list", false, "list the cases instead of running them")
	switch err := flags.Parse(args); {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q: select cases with -rows", flags.Arg(0))
	case o.rounds < 1 || o.shrink < 1 || o.duration < time.Millisecond:
		return nil, errors.New("-rounds and -shrink must be at least 1, and -duration at least 1ms")
	case o.doc && (o.cpuProfile != "" || o.memProfile != "" || o.shrink > 1 || o.implPattern.String() != ""):
		return nil, errors.New("-doc cannot be combined with -cpuprofile, -memprofile, -shrink or -contenders")
	}
	return &o, nil
}

func runCommand(s *scope, opts *options, out io.Writer) {
	cases := opts.selectCases()
	if len(cases) == 0 {
		s.Fatalf("no case matches -rows and -contenders: -list prints the case ids")
	}
	if opts.list {
		printCases(out, cases)
		return
	}
	if opts.doc {
		mustValue(renderDoc(docPath, "", nil)) // fail before the run if a marker is missing
	}
	env := newEnvironment(s, opts)
	results, err := env.runCases(s.ctx, cases, out)
	printSummary(out, results)
	must(errors.Join(err, env.profiler.save()))
	if opts.doc {
		must(writeDoc(docPath, describeRun(s.ctx, env, os.Args[1:]), results))
	}
}

// selectCases returns the cases and implementations that -rows and -contenders match.
func (o *options) selectCases() (cases []benchmarkCase) {
	for _, bc := range allCases(o.scaleCount) {
		var matching []implementation
		for _, impl := range bc.impls {
			if o.implPattern.MatchString(impl.name) {
				matching = append(matching, impl)
			}
		}
		if bc.impls = matching; len(matching) > 0 && o.casePattern.MatchString(bc.id) {
			cases = append(cases, bc)
		}
	}
	return cases
}
