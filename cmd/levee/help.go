package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

type command struct {
	name, summary, help string
	usage               []string // one synopsis per argument form
	flags               []string // in addition to commonFlags
	run                 func(context.Context, *app) (report, error)
}

var commands = []*command{
	{
		name: "caches", usage: []string{"[flags]"}, run: runCaches,
		flags:   []string{"scope", "queue-redis"},
		summary: "list the caches that have keys in Redis",
		help: `It scans every master incrementally. An index is listed as the cache NAME/INDEX.
ENTRIES includes negative entries, leases, write markers and tombstones.`,
	},
	{
		name: "inspect", usage: []string{"[flags] CACHE KEY...", "[flags] REDIS-KEY..."}, run: runInspect,
		flags:   []string{"scope", "parts", "exact", "values", "queue-redis"},
		summary: "show the cached entry for a key, and its state",
		help: `It shows each application version's value with its state, age, deadlines, size and
tags, and any pending double delete or queued change. It cannot read local tiers.

States:
  fresh        a value within its TTL
  stale        a value past its TTL, which guard.LogicalExpiry serves
  expired      a value that only guard.StaleIfError may serve
  absent       a negative entry: the record does not exist
  loading      no value, and a load is in progress
  writing      no value, and a write is in progress or replicas may be lagging
  invalidated  no value: the key or a tag was invalidated, or Redis lost writes
  corrupt      data that levee did not write
  missing      no entry

` + keyHelp,
	},
	{
		name: "evict", usage: []string{"[flags] CACHE [KEY...] [--tag TAG]...", "[flags] REDIS-KEY..."}, run: runEvict,
		flags:   []string{"scope", "tag", "parts", "exact", "index", "no-scan", "double-delete", "replica-lag", "load-timeout", "queue-redis"},
		summary: "evict keys or tags from Redis and from every process's local tier",
		help: `It is equivalent to Cache.Invalidate and Cache.InvalidateTags: in-flight loads are not
stored, the keys are added to any Bloom filter, and the negative entries of the cache's
indexes are invalidated. A value stored by Set is permanently deleted. A queued change
is kept, and reads still return it.

` + keyHelp,
	},
	{
		name: "clear", usage: []string{"[flags] CACHE"}, run: runClear,
		flags:   []string{"scope", "all-scopes", "index", "double-delete", "replica-lag"},
		summary: "evict every entry of a cache and its indexes, from every tier",
		help: `It is equivalent to Cache.Clear, and any Bloom filter is rebuilt. Values stored by
Set are permanently deleted. The write-behind queue is not modified.`,
	},
	{
		name: "queue", usage: []string{"[flags] CACHE"}, run: runQueue,
		flags:   []string{"waiting", "limit", "values", "queue-redis"},
		summary: "show the write-behind queue and its failed changes",
		help:    `Each failed change is listed with the last error that the service's database returned.`,
	},
}

const keyHelp = `Keys:
  42, alice                              an integer, a string or Config.Key's result
  0b9e4c1a-7d52-4f3e-9a68-2c5d8e1f7b30   a UUID, for a [16]byte or a string key
  2031-05-04T10:00:00+02:00              a time
  --parts acme 42                        the fields of a struct or array, in order
  acme:42, '{acme 42}', '{Org:acme ID:42}'   the same, as stored or as fmt prints it
  billing:levee:users@acme:42            a full Redis key, with no CACHE before it
  -- -7                                  a key that starts with "-"`

const generalHelp = `URLs:
  redis://user:password@host:6379/0      one server, or any node of a Cluster
  rediss://host:6380                     the same, with TLS
  redis://a:6379?addr=b:6379             a Cluster, with several seed nodes
  redis://a:26379?master_name=main&addr=b:26379&password=secret   Sentinel

Exit codes: 0 success, 1 Redis error, 2 usage error, 3 cache or key not found.

Run "levee help COMMAND" for details of a command.`

func findCommand(name string) *command {
	for _, c := range commands {
		if c.name == name {
			return c
		}
	}
	return nil
}

func formatCommandNames() string {
	var names []string
	for _, c := range commands {
		names = append(names, c.name)
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// writeHelp describes a command, or all of them if c is nil.
func writeHelp(out io.Writer, c *command) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if c == nil {
		fmt.Fprint(w, "levee inspects and evicts the entries of levee caches in Redis.\n\nUsage:\n  levee --redis URL COMMAND [flags] [arguments]\n\nCommands:\n")
		for _, c := range commands {
			fmt.Fprintf(w, "  %s\t%s\n", c.name, c.summary)
		}
		writeFlags(w, "Flags", append([]string{"scope"}, commonFlags...))
		fmt.Fprintf(w, "\n%s\n", generalHelp)
		return w.Flush()
	}
	fmt.Fprintf(w, "levee %s: %s.\n\nUsage:\n", c.name, c.summary)
	for _, usage := range c.usage {
		fmt.Fprintf(w, "  levee %s %s\n", c.name, usage)
	}
	fmt.Fprintf(w, "\n%s\n", c.help)
	writeFlags(w, "Flags", c.flags)
	writeFlags(w, "Global flags", commonFlags)
	return w.Flush()
}

func writeFlags(w io.Writer, heading string, names []string) {
	flags := new(options).newFlagSet()
	fmt.Fprintf(w, "\n%s:\n", heading)
	for _, name := range names {
		f := flags.Lookup(name)
		argument, usage := flag.UnquoteUsage(f)
		if f.DefValue != "" && f.DefValue != "false" {
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(w, "  --%s %s\t%s\n", name, argument, usage)
	}
}
