package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// Main parses the flags and calls run with a context that an interrupt cancels. If run
// returns an error, the process exits with status 1.
func Main(run func(context.Context, *Redis) error) {
	flag.Parse()
	if err := runWithRedis(run); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithRedis(run func(context.Context, *Redis) error) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second interrupt terminates the process
	rdb, err := OpenRedis(ctx, *redisAddr)
	if err != nil {
		return err
	}
	err = run(ctx, rdb)
	return errors.Join(err, rdb.Close())
}

// Print returns a function that prints the results of a call under a label.
func Print(label string) func(User, error) {
	return func(user User, err error) {
		if err != nil {
			fmt.Printf("%s: error: %v\n", label, err)
			return
		}
		fmt.Printf("%s: %s, revision %d\n", label, user.Name, user.Revision)
	}
}
