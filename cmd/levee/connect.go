package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// parseURL never includes rawURL in an error, because any component of a malformed URL
// may contain the password.
func parseURL(rawURL string) (*url.URL, error) {
	scheme, rest, _ := strings.Cut(rawURL, "://")
	if scheme != "redis" && scheme != "rediss" {
		return nil, usageError("the URL must start with redis:// or rediss://")
	}
	authorityEnd := strings.IndexAny(rest, "/?#")
	u, err := url.Parse(rawURL)
	if err == nil {
		_, err = url.ParseQuery(u.RawQuery)
	}
	if err != nil || strings.Contains(rest, "#") || authorityEnd >= 0 && strings.Contains(rest[authorityEnd:], "@") {
		return nil, usageError("the URL is malformed: check its port, and percent-encode any of / ? # @ %% & ; in a password")
	}
	if u.Hostname() == "" {
		return nil, usageError("the URL has no host")
	}
	return u, nil
}

// connect returns a client for rawURL. It uses newClient unless the URL's options or the
// server indicate another topology.
func (a *app) connect(ctx context.Context, rawURL string, newClient clientFactory) (redis.UniversalClient, error) {
	u, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	query := u.Query()
	password, _ := u.User.Password()
	a.stderr.addPassword(password)
	a.stderr.addPassword(query.Get("password"))
	for _, option := range []string{"dial_timeout", "read_timeout"} {
		if !query.Has(option) {
			query.Set(option, a.timeout.String())
		}
	}
	u.RawQuery = query.Encode()

	switch {
	case query.Has("master_name"):
		newClient = newFailoverClient
	case query.Has("addr"):
		newClient = newClusterClient
	}
	client, err := newClient(u.String())
	switch {
	case err != nil && query.Has("password"): // err could quote the part of the password after an "&"
		return nil, usageError("invalid URL option: password is valid only in a Sentinel URL (with master_name), and \"&\" in it must be encoded as %%26")
	case err != nil:
		return nil, usageError("invalid URL: %w", err)
	}
	a.onClose(func() { _ = client.Close() })
	if err := a.ping(ctx, client); err != nil {
		return nil, fmt.Errorf("cannot connect to Redis at %s: %w", u.Host, err)
	}
	standalone, isStandalone := client.(*redis.Client)
	if !isStandalone || query.Has("master_name") {
		return client, nil
	}

	slots, err := standalone.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	switch {
	// A single-node Cluster needs no routing, and may announce an unreachable address.
	case len(slots) > 1 || len(slots) == 1 && len(slots[0].Nodes) > 1:
		return a.connect(ctx, rawURL, newClusterClient)
	case redis.HasErrorPrefix(err, "unknown command"):
		return client, rejectSentinel(ctx, standalone)
	}
	return client, nil
}

// A clientFactory creates a client for one Redis topology.
type clientFactory func(rawURL string) (redis.UniversalClient, error)

func newStandaloneClient(rawURL string) (redis.UniversalClient, error) {
	opts, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(opts), nil
}

func newClusterClient(rawURL string) (redis.UniversalClient, error) {
	opts, err := redis.ParseClusterURL(rawURL)
	if err != nil {
		return nil, err
	}
	return redis.NewClusterClient(opts), nil
}

func newFailoverClient(rawURL string) (redis.UniversalClient, error) {
	opts, err := redis.ParseFailoverURL(rawURL)
	if err != nil {
		return nil, err
	}
	if opts.RouteByLatency || opts.RouteRandomly || opts.ReplicaOnly {
		return nil, errors.New("the command requires the master: remove route_by_latency, route_randomly and replica_only")
	}
	return redis.NewFailoverClient(opts), nil
}

// ping limits go-redis's retries to --timeout. It ignores NOPERM, because the command
// does not require the PING permission.
func (a *app) ping(ctx context.Context, client redis.UniversalClient) error {
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	err := client.Ping(ctx).Err()
	if redis.HasErrorPrefix(err, "NOPERM") {
		return nil
	}
	return err
}

// rejectSentinel returns an error if client's server is a Sentinel.
func rejectSentinel(ctx context.Context, client *redis.Client) error {
	masters := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "masters")
	_ = client.Process(ctx, masters) // other server types return an error
	var names []string
	for _, master := range masters.Val() {
		names = append(names, master["name"])
	}
	if len(names) == 0 {
		return nil
	}
	return usageError("the URL points to a Sentinel: add ?master_name=%s", strings.Join(names, " or "))
}
