package testenv

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// serverGroup is a set of servers in one topology.
type serverGroup []*Server

func (g serverGroup) listAddrs() []string {
	addrs := make([]string, len(g))
	for i, s := range g {
		addrs[i] = s.Addr
	}
	return addrs
}

// filterServing returns the servers that are running and not suspended.
func (g serverGroup) filterServing() serverGroup {
	return slices.DeleteFunc(slices.Clone(g), func(s *Server) bool { return s.suspended.Load() || !s.proc.Running() })
}

// waitUntil polls check on each serving server in turn until it returns nil.
func (g serverGroup) waitUntil(description string, check func(*Server) error) {
	for _, s := range g.filterServing() {
		s.t.Helper()
		WaitUntil(s.t, description+" at "+s.Addr, func() error { return check(s) })
	}
}

// waitForConsensus waits until query returns the same result for every serving server.
func (g serverGroup) waitForConsensus(t TB, description string, query func(*Server) (string, error)) string {
	t.Helper()
	var results []string
	WaitUntil(t, description, func() error {
		results = nil
		for _, s := range g.filterServing() {
			result, err := query(s)
			if err != nil {
				return fmt.Errorf("%s: %w", s.Addr, err)
			}
			results = append(results, result)
		}
		if results = slices.Compact(results); len(results) != 1 {
			return fmt.Errorf("no consensus: results are %q", results)
		}
		return nil
	})
	return results[0]
}

// waitForElection waits until query returns the same member of g for all serving voters,
// other than oldMaster, which may be nil.
func (g serverGroup) waitForElection(t TB, voters serverGroup, oldMaster *Server, query func(*Server) (addr string, err error)) *Server {
	t.Helper()
	addrs := g.listAddrs()
	addr := voters.waitForConsensus(t, "consensus on a master", func(voter *Server) (string, error) {
		addr, err := query(voter)
		if err == nil && (!slices.Contains(addrs, addr) || oldMaster != nil && addr == oldMaster.Addr) {
			err = fmt.Errorf("reported master is %q", addr)
		}
		return addr, err
	})
	return g[slices.Index(addrs, addr)]
}

// waitForReplication waits until the serving replicas reach master's current offset.
func (g serverGroup) waitForReplication(master *Server) {
	master.t.Helper()
	info, err := master.queryFields("INFO", "replication")
	Must(master.t, "read the master's offset", err)
	expected, err := strconv.ParseInt(info["master_repl_offset"], 10, 64)
	Must(master.t, "read the master's offset", err)

	g.waitUntil("replication", func(replica *Server) error {
		info, err := replica.queryFields("INFO", "replication")
		if err != nil {
			return err
		}
		actual, err := strconv.ParseInt(info["slave_repl_offset"], 10, 64)
		if err != nil || actual < expected || info["master_link_status"] != "up" || !master.isMasterOf(info) {
			return fmt.Errorf("expected offset %d of %s, got %v", expected, master.Addr, info)
		}
		return nil
	})
}

// isMasterOf reports whether info, from INFO replication, is that of a replica of s.
func (s *Server) isMasterOf(info map[string]string) bool {
	return info["master_port"] == strconv.Itoa(s.port)
}

// queryFields runs a command whose reply consists of "field:value" lines, and parses them.
func (s *Server) queryFields(command ...any) (map[string]string, error) {
	text, err := s.getAdminClient().Do(context.Background(), command...).Text()
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}

// mustDo runs command and returns its reply. An error fails the test.
func (s *Server) mustDo(command ...any) any {
	s.t.Helper()
	reply, err := s.getAdminClient().Do(context.Background(), command...).Result()
	Must(s.t, fmt.Sprintf("%v at %s", command[:min(len(command), 4)], s.Addr), err)
	return reply
}
