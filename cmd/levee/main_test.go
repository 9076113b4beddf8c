package main

import (
	"crypto/tls"
	"flag"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/internal/testenv"
)

func TestHelp(t *testing.T) {
	t.Parallel()
	env := map[string]string{"LEVEE_REDIS_URL": "redis://:hunter2@host"}
	helpOutput := runWithEnv(t, env, "--help").stdout
	assert.Equal(t, commandResult{exitOK, helpOutput, ""}, runWithEnv(t, env, "help"))
	for _, c := range commands {
		assert.Contains(t, helpOutput, c.summary)
		r := runWithEnv(t, env, c.name, "-h")
		assert.Equal(t, commandResult{exitOK, r.stdout, ""}, runWithEnv(t, env, "help", c.name))
		assert.Contains(t, r.stdout, c.help)
		helpOutput += r.stdout
	}
	new(options).newFlagSet().VisitAll(func(f *flag.Flag) { assert.Contains(t, helpOutput, "\n  --"+f.Name+" ") })
	assert.NotContains(t, helpOutput, "hunter2")
}

func TestUsageErrors(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	env := map[string]string{"LEVEE_REDIS_URL": "redis://" + server.Addr}
	for line, expected := range map[string]string{
		"":                                       "missing command",
		"flush":                                  `unknown command "flush"`,
		"caches users":                           "usage: levee caches",
		"inspect users":                          "usage: levee inspect",
		"evict users":                            "usage: levee evict",
		"clear":                                  "usage: levee clear",
		"clear users 42":                         "usage: levee clear",
		"clear users --tag x":                    "clear does not accept --tag",
		"clear users*":                           "invalid cache name",
		"clear users --scope=":                   "--scope must not be empty",
		"clear users --scope a --all-scopes":     "mutually exclusive",
		"evict users -7":                         `must follow "--"`,
		"evict users 7 --index a/b":              "--index",
		"evict users:7":                          "neither a cache name nor a Redis key",
		"evict levee:a:1 levee:b:1":              "another cache or scope",
		"evict levee:a@x:1 --scope y":            "another cache or scope",
		"evict a:levee:a:1 --prefix b:":          "check --prefix",
		"evict --parts levee:a:1 2":              "--parts requires",
		"caches --prefix {a}":                    "braces",
		"caches --timeout 0":                     "at least 1ms",
		"queue carts --limit -1":                 "negative",
		"caches --redis " + server.Addr:          "must start with redis://",
		"caches redis://" + server.Addr + "?a=1": "unexpected option: a",
	} {
		r := runWithEnv(t, env, strings.Fields(line)...)
		assert.Equal(t, exitUsage, r.code, line)
		assert.Contains(t, r.stderr, expected, line)
		assert.Empty(t, r.stdout, line)
	}
	assert.Contains(t, runWithEnv(t, nil, "caches").stderr, "LEVEE_REDIS_URL")
	assert.Equal(t, exitNotFound, runWithEnv(t, env, "caches").code)
	assert.Empty(t, testenv.ListKeys(t, server.Client()), "none of these commands may write to Redis")
}

func TestPasswordsAreRedacted(t *testing.T) {
	t.Parallel()
	addr := testenv.StartRedis(t).Addr
	noAuthAddr := testenv.StartRedis(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "").Addr
	validURL := "redis://ops:hunter2@" + addr
	for _, test := range []struct {
		expectedCode int
		args         []string
	}{
		{exitFailed, []string{"caches", validURL}},
		{exitFailed, []string{"caches", "redis://:" + strings.Repeat("hunter2", 30) + "@" + noAuthAddr}},
		{exitFailed, []string{"caches", "redis://" + addr, "--queue-redis", validURL}},
		{exitUsage, []string{"caches", "redis://" + addr + "?password=x&hunter2"}},
		{exitUsage, []string{"caches", "redis://" + addr + "?master_name=m&password=x&hunter2"}},
		{exitUsage, []string{"caches", "redis://ops:hunter2%zz@" + addr}},
		{exitUsage, []string{"caches", "redis://" + addr + "/hunter2@" + addr}},
		{exitUsage, []string{"caches", "redis://" + addr + "#hunter2@" + addr}},
		{exitUsage, []string{"caches", "redis://" + addr + "?hunter2@" + addr}},
		{exitUsage, []string{"caches", "--redis", "ops:hunter2@" + addr}},
		{exitUsage, []string{"caches", "--timeout", validURL}},
		{exitUsage, []string{"caches", "--json=redis://" + addr + "?password=hunter2"}},
		{exitUsage, []string{"--redis", "redis://" + addr, validURL}},
		{exitUsage, []string{"--redis", "redis://" + addr, "inspect", validURL}},
	} {
		r := runWithEnv(t, nil, test.args...)
		assert.Equal(t, test.expectedCode, r.code, "%v: %s", test.args, r.stderr)
		assert.NotContains(t, r.stdout+r.stderr, "hunter2", test.args)
	}
}

func TestACLUserRestrictedToPrefix(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f, ctx := newFixture(t, server), t.Context()
	const password = "p@ss/w#rd"
	setACLRules := func(rules ...any) {
		require.NoError(t, f.client.Do(ctx, append([]any{"acl", "setuser", "ops"}, rules...)...).Err())
	}
	setACLRules("on", ">"+password, "~billing:*", "resetchannels", "&billing:*", "+@all", "-@dangerous", "-cluster", "+info")
	f.url, f.prefix = "redis://"+url.UserPassword("ops", password).String()+"@"+server.Addr, "billing:"
	users := openCache(f, levee.Config[int, string]{Name: "users", Local: localTier})
	fillBothTiers(ctx, f, users, 1, "ann")

	assert.Empty(t, f.runCommand(exitOK, "evict", "users", "1").stderr)
	waitUntilEvicted(ctx, f, users, 1)
	assert.Contains(t, f.runCommand(exitFailed, "inspect", "levee:users:1", "--prefix", "").stderr, "denies")

	fillCache(ctx, f, users, 2, "bob")
	setACLRules("-scan")
	assert.Contains(t, f.runCommand(exitFailed, "evict", "users", "2").stderr, "cannot scan")
	f.runCommand(exitOK, "evict", "users", "2", "--no-scan")
	waitUntilEvicted(ctx, f, users, 2)
}

func TestFailedEvictionDoesNotReportRetry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testenv.StartRedis(t))
	// Invalidating the index's negative entries writes a tag key, which this ACL denies.
	require.NoError(t, f.client.Do(t.Context(), "acl", "setuser", "default", "resetkeys",
		"~levee:*", "~levee-server:*", "~levee-check:*", "~levee-bloom:*", "~levee-queue:*").Err())
	r := f.runCommand(exitFailed, "evict", "users", "1", "--no-scan", "--index", "name")
	assert.Contains(t, r.stderr, "run the command again")
	assert.NotContains(t, r.stderr, "being retried")
	assert.Empty(t, r.stdout)
}

func TestUnresponsiveRedis(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Suspend()
	r := runWithEnv(t, nil, "evict", "users", "1", "--redis", "redis://"+server.Addr, "--timeout", "100ms")
	assert.Equal(t, exitFailed, r.code)
	assert.Contains(t, r.stderr, "cannot connect to Redis at "+server.Addr)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil) // only for its certificate
	issuer.Close()
	server, err := miniredis.RunTLS(&tls.Config{Certificates: issuer.TLS.Certificates})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	require.NoError(t, server.Set("levee:users:1", "x"))

	f := &fixture{T: t, url: "rediss://" + server.Addr()}
	assert.Contains(t, f.runCommand(exitFailed, "caches").stderr, "certificate")
	f.url += "?skip_verify=true"
	assert.Contains(t, f.runCommand(exitOK, "evict", "users", "1").stdout, "was corrupt")
}
