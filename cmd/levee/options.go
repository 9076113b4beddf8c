package main

import (
	"cmp"
	"errors"
	"flag"
	"io"
	"slices"
	"strings"
	"time"
)

// options holds the parsed command line.
type options struct {
	command *command // nil only for the general help
	args    []string

	redisURL, queueURL, prefix, scope string
	cluster, json, help               bool
	parts, exact, values              bool
	noScan, allScopes, waiting        bool
	tags, indexes                     []string
	limit                             int

	timeout, doubleDelete, replicaLag, loadTimeout time.Duration
}

// commonFlags are accepted by every command.
var commonFlags = []string{"redis", "cluster", "prefix", "timeout", "json"}

func (o *options) newFlagSet() *flag.FlagSet {
	f := flag.NewFlagSet("levee", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.StringVar(&o.redisURL, "redis", "", "the `URL` of the cache's Redis (default $LEVEE_REDIS_URL)")
	f.StringVar(&o.queueURL, "queue-redis", "", "the `URL` of WriteBehindConfig.Queue, if set (default $LEVEE_QUEUE_URL)")
	f.BoolVar(&o.cluster, "cluster", false, "treat --redis as a Cluster and skip topology detection")
	f.StringVar(&o.prefix, "prefix", "", "the service's Config.Prefix, a `STRING` such as billing:")
	f.StringVar(&o.scope, "scope", "", "the `SCOPE`, for a cache with Config.Scope")
	f.DurationVar(&o.timeout, "timeout", 5*time.Second, "the maximum `DURATION` to wait for each reply")
	f.BoolVar(&o.json, "json", false, "print JSON")
	f.BoolVar(&o.parts, "parts", false, "the KEY arguments are the parts of one composite key")
	f.BoolVar(&o.exact, "exact", false, "use each key as given, without key variants")
	f.BoolVar(&o.values, "values", false, "print values, as their codec stored them")
	f.Func("tag", "evict the values with this `TAG`; may be repeated", appendTo(&o.tags))
	f.Func("index", "the `NAME` of an index that the scan would not find; may be repeated", appendTo(&o.indexes))
	f.BoolVar(&o.noScan, "no-scan", false, "do not scan Redis for the cache's indexes and scopes")
	f.BoolVar(&o.allScopes, "all-scopes", false, "clear every scope")
	f.BoolVar(&o.waiting, "waiting", false, "also list the changes that have not failed")
	f.IntVar(&o.limit, "limit", 100, "list at most `N` changes, or all if 0")
	f.DurationVar(&o.doubleDelete, "double-delete", 3*time.Second, "the `DURATION` of the cache's guard.DoubleDelete, or 0 for none")
	f.DurationVar(&o.replicaLag, "replica-lag", 0, "the `DURATION` of the cache's Config.ReplicaLag")
	f.DurationVar(&o.loadTimeout, "load-timeout", 10*time.Second, "the `DURATION` of the cache's Config.LoadTimeout")
	return f
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}

func parseOptions(args []string, getenv func(string) string) (*options, error) {
	o := &options{}
	flags := o.newFlagSet()
	positional, err := o.parseFlags(flags, args)
	if err != nil {
		return nil, err
	}
	// The URL may also precede or follow the command name. No cache name contains "://".
	if i := slices.IndexFunc(positional[:min(len(positional), 2)], isURL); i >= 0 && o.redisURL == "" {
		o.redisURL = positional[i]
		positional = slices.Delete(positional, i, i+1)
	}
	o.redisURL, o.queueURL = cmp.Or(o.redisURL, getenv("LEVEE_REDIS_URL")), cmp.Or(o.queueURL, getenv("LEVEE_QUEUE_URL"))
	if len(positional) > 0 && positional[0] == "help" {
		o.help, positional = true, positional[1:]
	}
	switch {
	case len(positional) == 0 && o.help:
		return o, nil
	case len(positional) == 0:
		return nil, usageError("missing command: expected %s (see \"levee help\")", formatCommandNames())
	}
	o.command, o.args = findCommand(positional[0]), positional[1:]
	switch {
	case o.command == nil:
		return nil, usageError("unknown command %q: expected %s (see \"levee help\")", positional[0], formatCommandNames())
	case o.help:
		return o, nil
	}
	return o, o.validate(flags)
}

// isURL distinguishes a URL from a Redis key that contains one.
func isURL(arg string) bool {
	scheme, _, found := strings.Cut(arg, "://")
	return found && !strings.Contains(scheme, ":")
}

// parseFlags accepts flags at any position before "--", and returns the positional arguments.
func (o *options) parseFlags(flags *flag.FlagSet, args []string) (positional []string, err error) {
	var literal []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, literal = args[:i], args[i+1:]
	}
	for len(args) > 0 {
		err := flags.Parse(args)
		args = flags.Args()
		switch {
		case errors.Is(err, flag.ErrHelp):
			o.help = true
		case err != nil:
			return nil, usageError("%w (see \"levee help\"; a key that starts with \"-\" must follow \"--\")", err)
		case len(args) > 0:
			positional, args = append(positional, args[0]), args[1:]
		}
	}
	return append(positional, literal...), nil
}

func (o *options) validate(flags *flag.FlagSet) error {
	var unsupportedFlag string
	var emptyScope bool
	flags.Visit(func(f *flag.Flag) {
		if !slices.Contains(commonFlags, f.Name) && !slices.Contains(o.command.flags, f.Name) {
			unsupportedFlag = f.Name
		}
		emptyScope = emptyScope || f.Name == "scope" && o.scope == ""
	})
	switch {
	case unsupportedFlag != "":
		return usageError("%s does not accept --%s (see \"levee help %[1]s\")", o.command.name, unsupportedFlag)
	case o.redisURL == "":
		return usageError("missing Redis URL: set --redis or $LEVEE_REDIS_URL, for example to redis://host:6379")
	case emptyScope:
		return usageError("--scope must not be empty")
	case o.allScopes && o.scope != "":
		return usageError("--scope and --all-scopes are mutually exclusive")
	case strings.ContainsAny(o.prefix, "{}"):
		return usageError("--prefix must not contain braces")
	case min(o.timeout, o.loadTimeout) < time.Millisecond:
		return usageError("--timeout and --load-timeout must be at least 1ms")
	case min(o.doubleDelete, o.replicaLag) < 0 || o.limit < 0:
		return usageError("--double-delete, --replica-lag and --limit must not be negative")
	}
	return nil
}

// wrongArgsError returns the error for arguments that do not match the command's usage.
func (o *options) wrongArgsError() error {
	return usageError("usage: levee %s %s", o.command.name, o.command.usage[0])
}
