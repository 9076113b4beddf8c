// Levee inspects and evicts the entries of levee caches in Redis. It does not depend
// on a service's key or value types.
//
//	levee --redis redis://host:6379 caches
//	levee inspect users 42
//	levee evict users 42
//	levee clear users
//	levee queue carts
//
// See "levee help" or docs/command.md for each command.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"text/tabwriter"

	"github.com/redis/go-redis/v9/logging"
)

// Exit codes.
const (
	exitOK = iota
	exitFailed
	exitUsage
	exitNotFound
)

// An exitError carries an exit code other than exitFailed.
type exitError struct {
	error
	code int
}

func usageError(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

func notFoundError(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitNotFound}
}

func main() {
	logging.Disable() // go-redis would repeat the errors that run reports, unredacted
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	code := run(ctx, os.Args[1:], os.Getenv, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

// run executes the command line in args and returns the exit code.
func run(ctx context.Context, args []string, getenv func(string) string, stdout, stderr io.Writer) int {
	redactedStderr := &redactor{w: stderr}
	err := executeCommand(ctx, args, getenv, stdout, redactedStderr)
	if err == nil {
		return exitOK
	}
	fmt.Fprintln(redactedStderr, "levee:", err)
	if exitErr, ok := errors.AsType[exitError](err); ok {
		return exitErr.code
	}
	return exitFailed
}

func executeCommand(ctx context.Context, args []string, getenv func(string) string, stdout io.Writer, stderr *redactor) error {
	opts, err := parseOptions(args, getenv)
	if err != nil {
		return err
	}
	if opts.help {
		return writeHelp(stdout, opts.command)
	}
	a := newApp(opts, stderr)
	defer a.close()
	writeReport := writeTextReport
	if opts.json {
		writeReport = writeJSONReport
	}
	// A command that finds nothing returns both a report and an error.
	result, err := opts.command.run(ctx, a)
	if result != nil {
		err = errors.Join(err, writeReport(stdout, result))
	}
	return err
}

// A report is a command's result. Its exported fields are its JSON form.
type report interface {
	// writeText separates columns with tabs.
	writeText(w io.Writer)
}

func writeJSONReport(w io.Writer, r report) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

func writeTextReport(w io.Writer, r report) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	r.writeText(table)
	return table.Flush()
}
