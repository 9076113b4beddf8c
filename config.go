package levee

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee/guard"
	"github.com/levee-cache/levee/internal/codec"
	"github.com/levee-cache/levee/internal/load"
	"github.com/levee-cache/levee/internal/policy"
)

// NoExpiry is a TTL or a stale window that never expires.
const NoExpiry time.Duration = math.MaxInt64

// Config configures a [Cache]. Name, TTL and Redis (or Local) are required.
type Config[K comparable, V any] struct {
	// Name consists of letters, digits, "_", "-" and ".". Caches with the same name on
	// the same Redis share their entries, which are "levee:<Name>:<key>".
	Name string
	// Prefix precedes every Redis key and channel, such as "billing:", for a Redis
	// that is shared or whose ACL allows only that prefix.
	Prefix string
	// Redis is a standalone, Sentinel or Cluster client, whose default options
	// are sufficient. The cache never closes it. If Local is set it may be nil, for an
	// in-process cache.
	Redis redis.UniversalClient
	// TTL is how long a value is fresh, or NoExpiry.
	TTL time.Duration
	// Read is how misses are loaded. If nil, callers pass a loader to GetOrLoad.
	Read ReadStrategy[K, V]
	// Write is how Save and Destroy change the database. If nil, callers change
	// it themselves, and use Tx and Invalidate.
	Write WriteStrategy[K, V]
	// Guards are added to the defaults, and each replaces any default of the same kind.
	Guards []guard.Guard
	// Local puts an in-process tier in front of Redis. It is off when zero.
	Local Local

	// NotFound is the error by which the loader reports a missing record, such
	// as sql.ErrNoRows.
	NotFound error
	// IsNotFound recognizes a missing record where the repository's error is a type,
	// as ent's is. NotFound is still what callers get.
	IsNotFound func(error) bool
	// Scope isolates tenants. It is off when zero.
	Scope Scope
	// TTLFor sets the TTL of one value. Zero means TTL, and a negative result
	// prevents the value from being cached. It is an upper bound, which jitter shortens.
	TTLFor func(K, V) time.Duration
	// Tags returns the groups that a value belongs to, for InvalidateTags.
	Tags func(K, V) []string
	// Key formats a key as a string. Keys with the same string share an entry. The
	// default covers strings, integers, times, and arrays and structs of them.
	Key func(K) string
	// Codec encodes values. New rejects a V that the default would not preserve.
	Codec Codec[V]
	// LoadContext adds values to the context of a load. Loads are shared, so they
	// have none of the caller's unless this copies them. Setting it puts the
	// misses of different callers in separate batches. Callers of one key still share
	// an entry, so a tenant belongs in Scope.
	LoadContext func(load, caller context.Context) context.Context
	// LoadTimeout bounds each load. Default 10 s.
	LoadTimeout time.Duration
	// RedisTimeout bounds each wait for Redis, regardless of the client's own
	// timeouts. Default 250 ms.
	RedisTimeout time.Duration
	// ReplicaLag is for loaders that read a database replica. For this long after
	// a write or invalidation, no load of that key is stored.
	ReplicaLag time.Duration
	// StrictWrites makes Save, Destroy and Tx return ErrPending when the database
	// has the change but the invalidation has not reached Redis.
	StrictWrites bool
	// Logger receives a line for each change of state. Default slog.Default().
	Logger *slog.Logger
	// Observer exports metrics and traces.
	Observer Observer
}

// Local sizes the in-process tier. Set either limit, or both.
type Local struct {
	MaxEntries int
	// MaxBytes bounds an estimate that is based on each value's encoded size.
	MaxBytes int64
	// Shared returns the tier's values without copying them. Callers must then
	// never modify them.
	Shared bool
}

func (l Local) isEnabled() bool { return l.MaxEntries > 0 || l.MaxBytes > 0 }

var validName = regexp.MustCompile(`^[\pL\pN_.-]{1,128}$`)

const invalidNameFormat = `must be 1 to 128 letters, digits, "_", "-" and ".", got %q`

// validate reports every invalid field.
func (cfg *Config[K, V]) validate() error {
	var fieldErrors []error
	require := func(ok bool, field, format string, args ...any) {
		if !ok {
			fieldErrors = append(fieldErrors, wrapFieldError(field, fmt.Errorf(format, args...)))
		}
	}
	require(validName.MatchString(cfg.Name), "Name", invalidNameFormat, cfg.Name)
	require(cfg.Redis != nil || cfg.Local.isEnabled(), "Redis", "must not be nil unless Config.Local is set: set a client, or Local for an in-process cache")
	require(cfg.Redis == nil || !codec.IsNil(cfg.Redis), "Redis", "must not be a nil pointer: set a client, or leave the field unset")
	require(cfg.TTL > 0, "TTL", "must be a positive duration or levee.NoExpiry, got %v", cfg.TTL)
	require(cfg.Local.MaxEntries >= 0 && cfg.Local.MaxBytes >= 0, "Local", "MaxEntries and MaxBytes must be positive, or 0 for no limit")
	require(cfg.Local.isEnabled() || !cfg.Local.Shared, "Local", "Shared is set but the tier has no size: set MaxEntries or MaxBytes")
	require(len(cfg.Prefix) <= 256 && !strings.ContainsAny(cfg.Prefix, "{}"), "Prefix", "must have at most 256 bytes and no braces, which would select a Cluster slot, such as \"billing:\", got %q", cfg.Prefix)
	scoped := cfg.Scope.Of != nil
	require(scoped || cfg.Scope.With == nil, "Scope", "Of must not be nil: set a function that returns the caller's scope")
	require(!scoped || cfg.Scope.With != nil || cfg.Read == nil || cfg.LoadContext != nil, "Scope", "With must not be nil, or the loader would have no scope: set a function that adds the scope to a context")
	_, queued := cfg.Write.(writeBehind[K, V])
	require(!queued || !scoped, "Scope", "WriteBehind's queue has no scopes: make the tenant part of the key, or use another strategy")
	require(!queued || cfg.Redis != nil, "Write", "WriteBehind needs Config.Redis: set a client, or use WriteThrough")
	require(queued || !containsType[writeBehind[K, V]](reflect.ValueOf(cfg.Write), maxWrapperDepth), "Write", "%w", errWriteBehindWrapped)
	requireDuration := func(field string, d time.Duration) {
		require(d == 0 || d >= time.Millisecond && d <= 24*time.Hour, field, "must be a duration between 1ms and 24h, with its unit, or 0 for the default, got %v", d)
	}
	requireDuration("LoadTimeout", cfg.LoadTimeout)
	requireDuration("RedisTimeout", cfg.RedisTimeout)
	requireDuration("ReplicaLag", cfg.ReplicaLag)
	return errors.Join(append(fieldErrors, wrapFieldError("Read", validateReadStrategy(cfg.Read)), wrapFieldError("Write", validateComponent(cfg.Write)), wrapFieldError("Codec", validateComponent(cfg.Codec)))...)
}

// validateComponent validates the arguments of this package's strategies and codecs.
func validateComponent(component any) error {
	if component, ok := component.(interface{ validate() error }); ok {
		return component.validate()
	}
	return nil
}

// maxWrapperDepth is how deep a strategy is searched for a WriteBehind.
const maxWrapperDepth = 8

// containsType reports whether value is a T, or holds one in a field.
func containsType[T any](value reflect.Value, depth int) bool {
	switch {
	case !value.IsValid() || depth == 0:
		return false
	case value.Type() == reflect.TypeFor[T]():
		return true
	case value.Type() == reflect.TypeFor[*T](), value.Kind() == reflect.Interface:
		return containsType[T](value.Elem(), depth-1)
	case value.Kind() == reflect.Pointer:
		// A wrapper's other pointers may be in concurrent use, so only the outermost is followed.
		return depth == maxWrapperDepth && containsType[T](value.Elem(), depth-1)
	case value.Kind() == reflect.Struct:
		for _, field := range value.Fields() {
			if containsType[T](field, depth-1) {
				return true
			}
		}
	}
	return false
}

func wrapFieldError(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("levee: Config.%s: %w", field, err)
}

func (cfg *Config[K, V]) setDefaults() {
	cfg.LoadTimeout = cmp.Or(cfg.LoadTimeout, 10*time.Second)
	cfg.RedisTimeout = cmp.Or(cfg.RedisTimeout, 250*time.Millisecond)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("cache", cfg.Name)
}

func (cfg *Config[K, V]) getNotFound() load.NotFound {
	return load.NotFound{Err: cfg.NotFound, Is: cfg.IsNotFound}
}

// A guardSet is the result of applying Config.Guards to the defaults.
type guardSet struct {
	policy *policy.Policy
	funcs  []func(next guard.Handler) guard.Handler // the outermost first
}

func (cfg *Config[K, V]) buildGuardSet() (guardSet, error) {
	defaults := []guard.Guard{
		guard.Singleflight(100_000),
		guard.Lock(cfg.LoadTimeout),
		guard.Null(min(2*time.Minute, cfg.TTL)),
		guard.Jitter(0.1),
		guard.Concurrency(128),
		guard.DoubleDelete(3 * time.Second),
	}
	g := guardSet{policy: &policy.Policy{KeyType: reflect.TypeFor[K]()}}
	for _, configured := range append(defaults, cfg.Guards...) {
		switch configured := configured.(type) {
		case policy.Setter:
			if err := configured.Set(g.policy); err != nil {
				return g, wrapFieldError("Guards", err)
			}
		case interface {
			Wrap(guard.Handler) guard.Handler
		}:
			g.funcs = append(g.funcs, configured.Wrap)
		default:
			return g, wrapFieldError("Guards", errors.New("a guard is nil or wrapped: remove it, or use guard.Func"))
		}
	}
	switch {
	case g.policy.Bloom != nil && cfg.Redis == nil:
		return g, wrapFieldError("Guards", errors.New("guard.Bloom keeps its filter in Redis: set Config.Redis, or remove the guard"))
	case g.policy.Bloom != nil && cfg.Scope.Of != nil:
		return g, wrapFieldError("Scope", errors.New("guard.Bloom's Keys has no scopes: make the tenant part of the key, or remove the guard"))
	case g.policy.Breaker != nil:
		g.policy.Breaker.Logger.Store(cfg.Logger)
	}
	return g, nil
}
