package levee_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

type User struct {
	ID   int64
	Name string
	Team string
}

// Repo is a fake repository that prints its queries.
type Repo map[int64]User

func (r Repo) UserByID(_ context.Context, id int64) (User, error) {
	fmt.Println("SELECT", id)
	if user, ok := r[id]; ok {
		return user, nil
	}
	return User{}, sql.ErrNoRows
}

func (r Repo) UsersByID(_ context.Context, ids []int64) (map[int64]User, error) {
	fmt.Println("SELECT", ids)
	return r, nil
}

func (r Repo) UserByName(_ context.Context, name string) (int64, User, error) {
	fmt.Println("SELECT", name)
	for id, user := range r {
		if user.Name == name {
			return id, user, nil
		}
	}
	return 0, User{}, sql.ErrNoRows
}

func (r Repo) SaveUser(_ context.Context, id int64, user User) error {
	fmt.Println("UPDATE", id)
	r[id] = user
	return nil
}

func (r Repo) DeleteUser(_ context.Context, id int64) error {
	fmt.Println("DELETE", id)
	delete(r, id)
	return nil
}

// setUp returns a repository with one user, and a client of an in-process Redis.
func setUp() (_ context.Context, _ Repo, _ *redis.Client, stop func()) {
	server := must(miniredis.Run())
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	return context.Background(), Repo{42: {42, "Ada", "red"}}, rdb, func() {
		_ = rdb.Close()
		server.Close()
	}
}

func must[T any](value T, err error) T {
	mustSucceed(err)
	return value
}

func mustSucceed(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	ctx, repo, rdb, stop := setUp()
	defer stop()

	users, err := levee.New(levee.Config[int64, User]{
		Name:     "user",
		Redis:    rdb,
		TTL:      30 * time.Minute,
		NotFound: sql.ErrNoRows,
		Read:     levee.ReadThrough(loader.Func(repo.UserByID)),
		Write:    levee.CacheAside(repo.SaveUser, repo.DeleteUser),
	})
	if err != nil {
		log.Panic(err)
	}
	defer users.Close(ctx)

	for range 2 {
		fmt.Println(users.Get(ctx, 42))
		_, err = users.Get(ctx, 7)
		fmt.Println("missing:", errors.Is(err, sql.ErrNoRows))
	}
	// Output:
	// SELECT 42
	// {42 Ada red} <nil>
	// SELECT 7
	// missing: true
	// {42 Ada red} <nil>
	// missing: true
}

func ExampleReadThrough() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour,
		Read: levee.ReadThrough(loader.Batch(repo.UsersByID)),
	}))
	defer users.Close(ctx)

	fmt.Println(users.GetMany(ctx, []int64{42, 43, 44}))
	fmt.Println(users.Get(ctx, 42))
	// Output:
	// SELECT [42 43 44]
	// map[42:{42 Ada red}] <nil>
	// {42 Ada red} <nil>
}

func ExampleRefreshAhead() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	quotes := make(chan float64, 1)
	loadRate := func(context.Context, string) (float64, error) { return <-quotes, nil }
	rates := must(levee.New(levee.Config[string, float64]{
		Name: "rate", Redis: rdb, TTL: time.Minute,
		Read: levee.RefreshAhead(loader.Func(loadRate), 0.001), // after 60 ms, to keep the example short; 0.75 is typical
	}))
	defer rates.Close(ctx)

	quotes <- 1.08
	fmt.Println(rates.Get(ctx, "EURUSD"))
	time.Sleep(100 * time.Millisecond)
	fmt.Println(rates.Get(ctx, "EURUSD")) // starts a refresh, and does not wait for it

	quotes <- 1.09
	for rate := 1.08; rate == 1.08; {
		rate, _, _ = rates.Peek(ctx, "EURUSD")
	}
	fmt.Println(rates.Peek(ctx, "EURUSD"))
	// Output:
	// 1.08 <nil>
	// 1.08 <nil>
	// 1.09 true <nil>
}

func ExampleCacheAside() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour,
		Write: levee.CacheAside(repo.SaveUser, repo.DeleteUser),
	}))
	defer users.Close(ctx)
	load := func(ctx context.Context) (User, error) { return repo.UserByID(ctx, 42) }

	fmt.Println(users.GetOrLoad(ctx, 42, load))
	must(users.Save(ctx, 42, User{42, "Grace", "red"}))
	fmt.Println(users.GetOrLoad(ctx, 42, load))
	// Output:
	// SELECT 42
	// {42 Ada red} <nil>
	// UPDATE 42
	// SELECT 42
	// {42 Grace red} <nil>
}

func ExampleWriteThrough() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	upsert := func(ctx context.Context, id int64, user User) (User, error) {
		user.ID, user.Team = id, "blue" // as the database's defaults would
		return user, repo.SaveUser(ctx, id, user)
	}
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour,
		Read:  levee.ReadThrough(loader.Func(repo.UserByID)),
		Write: levee.WriteThrough(upsert, repo.DeleteUser),
	}))
	defer users.Close(ctx)

	must(users.Save(ctx, 7, User{Name: "Grace"}))
	fmt.Println(users.Get(ctx, 7))
	// Output:
	// UPDATE 7
	// {7 Grace blue} <nil>
}

func ExampleWriteBehind() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	// In a real service this is one upsert that compares Change.Version.
	saveScores := func(_ context.Context, changes []levee.Change[string, int]) error {
		for _, change := range changes {
			fmt.Println("database:", change.Key, change.Value)
		}
		return nil
	}
	scores := must(levee.New(levee.Config[string, int]{
		Name: "score", Redis: rdb, TTL: time.Hour, RedisTimeout: 5 * time.Second,
		Write:  levee.WriteBehind(saveScores, levee.WriteBehindConfig{Interval: time.Minute}),
		Logger: slog.New(slog.DiscardHandler),
	}))
	defer scores.Close(ctx)

	for _, score := range []int{10, 20, 30} {
		must(scores.Save(ctx, "ada", score))
	}
	fmt.Println("read:", must(scores.Get(ctx, "ada")))
	fmt.Println("drained:", scores.Drain(ctx))
	// Output:
	// read: 30
	// database: ada 30
	// drained: <nil>
}

func ExampleTx() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour,
		Read: levee.ReadThrough(loader.Func(repo.UserByID)),
	}))
	defer users.Close(ctx)
	must(users.Get(ctx, 42))

	fmt.Println(levee.Tx(ctx, func(ctx context.Context) error {
		if err := users.Invalidate(ctx, 42); err != nil { // before the commit
			return err
		}
		return repo.SaveUser(ctx, 42, User{42, "Grace", "red"})
	}))
	fmt.Println(users.Get(ctx, 42))
	// Output:
	// SELECT 42
	// UPDATE 42
	// <nil>
	// SELECT 42
	// {42 Grace red} <nil>
}

func ExampleBegin() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour, NotFound: sql.ErrNoRows,
		Read: levee.ReadThrough(loader.Func(repo.UserByID)),
	}))
	defer users.Close(ctx)
	must(users.Get(ctx, 42))

	txCtx, end := levee.Begin(ctx) // call this when the database transaction begins
	mustSucceed(users.Invalidate(txCtx, 42))
	err := repo.SaveUser(txCtx, 42, User{42, "Grace", "red"})
	fmt.Println("ended:", end(err)) // after its commit or rollback

	fmt.Println(users.Get(ctx, 42))
	// Output:
	// SELECT 42
	// UPDATE 42
	// ended: <nil>
	// SELECT 42
	// {42 Grace red} <nil>
}

func ExampleCached() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour, NotFound: sql.ErrNoRows,
		Read: levee.ReadThrough(loader.Func(repo.UserByID)),
	}))
	defer users.Close(ctx)
	must(users.Get(ctx, 42))

	mustSucceed(levee.Tx(ctx, func(ctx context.Context) error {
		fmt.Println("plain:", must(users.Get(ctx, 42)))
		fmt.Println("cached:", must(users.Get(levee.Cached(ctx), 42)))

		mustSucceed(users.Invalidate(ctx, 42))
		mustSucceed(repo.SaveUser(ctx, 42, User{42, "Grace", "red"}))
		fmt.Println("cached, but invalidated:", must(users.Get(levee.Cached(ctx), 42)))
		return nil
	}))
	// Output:
	// SELECT 42
	// SELECT 42
	// plain: {42 Ada red}
	// cached: {42 Ada red}
	// UPDATE 42
	// SELECT 42
	// cached, but invalidated: {42 Grace red}
}

func ExampleCache_InvalidateTags() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour,
		Read: levee.ReadThrough(loader.Func(repo.UserByID)),
		Tags: func(_ int64, user User) []string { return []string{"team:" + user.Team} },
	}))
	defer users.Close(ctx)

	for _, tag := range []string{"team:blue", "team:red"} {
		must(users.Get(ctx, 42))
		fmt.Println("invalidate", tag, users.InvalidateTags(ctx, tag))
	}
	must(users.Get(ctx, 42))
	// Output:
	// SELECT 42
	// invalidate team:blue <nil>
	// invalidate team:red <nil>
	// SELECT 42
}

func ExampleNewIndex() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour, NotFound: sql.ErrNoRows,
		Read:  levee.ReadThrough(loader.Func(repo.UserByID)),
		Write: levee.CacheAside(repo.SaveUser, repo.DeleteUser),
	}))
	defer users.Close(ctx)
	byName := must(levee.NewIndex(users, levee.IndexConfig[string, int64, User]{
		Name: "name",
		Of:   func(user User) string { return user.Name },
		Load: repo.UserByName,
	}))

	fmt.Println(byName.Get(ctx, "Ada"))
	fmt.Println(byName.Get(ctx, "Grace"))

	must(users.Save(ctx, 42, User{42, "Grace", "red"})) // also invalidates the index
	fmt.Println(byName.Get(ctx, "Grace"))
	fmt.Println(byName.Get(ctx, "Ada"))
	// Output:
	// SELECT Ada
	// {42 Ada red} <nil>
	// SELECT Grace
	// {0  } levee: not found: sql: no rows in result set
	// UPDATE 42
	// SELECT Grace
	// {42 Grace red} <nil>
	// SELECT 42
	// SELECT Ada
	// {0  } levee: not found: sql: no rows in result set
}

func ExampleCache_Create() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour, NotFound: sql.ErrNoRows,
		Read: levee.ReadThrough(loader.Func(repo.UserByID)),
	}))
	defer users.Close(ctx)

	_, err := users.Get(ctx, 43) // stores a negative entry
	fmt.Println("missing:", errors.Is(err, sql.ErrNoRows))

	must(users.Create(ctx, func(context.Context) (int64, User, error) {
		fmt.Println("INSERT")
		user := User{43, "Grace", "blue"} // with the id that the database generated
		repo[user.ID] = user
		return user.ID, user, nil
	}))
	fmt.Println(users.Get(ctx, 43))
	// Output:
	// SELECT 43
	// missing: true
	// INSERT
	// SELECT 43
	// {43 Grace blue} <nil>
}

// A login expires 30 minutes after its last use.
func ExampleCache_Touch() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	logins := must(levee.New(levee.Config[string, User]{Name: "login", Redis: rdb, TTL: 30 * time.Minute}))
	defer logins.Close(ctx)

	mustSucceed(logins.Set(ctx, "token", User{42, "Ada", "red"}))
	fmt.Println(logins.Touch(ctx, "token"))

	mustSucceed(logins.Invalidate(ctx, "token")) // logs out
	fmt.Println(logins.Touch(ctx, "token"))
	_, err := logins.Get(ctx, "token")
	fmt.Println("logged out:", errors.Is(err, levee.ErrNotCached))
	// Output:
	// true <nil>
	// false <nil>
	// logged out: true
}

func ExampleCache_Inspect() {
	ctx, repo, rdb, stop := setUp()
	defer stop()
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour, NotFound: sql.ErrNoRows,
		Read: levee.ReadThrough(loader.Func(repo.UserByID)),
		Tags: func(_ int64, user User) []string { return []string{"team:" + user.Team} },
	}))
	defer users.Close(ctx)

	fmt.Println(must(users.Inspect(ctx, 42)).State)
	must(users.Get(ctx, 42))
	info := must(users.Inspect(ctx, 42))
	fmt.Println(info.State, "in", info.Tier, "at", info.RedisKey, info.Tags)

	mustSucceed(users.InvalidateTags(ctx, "team:red"))
	fmt.Println(must(users.Inspect(ctx, 42)).State)
	// Output:
	// missing
	// SELECT 42
	// fresh in redis at levee:user:42 [team:red]
	// invalidated
}

func ExampleScope() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	type tenantKey struct{}
	tenant := levee.Scope{
		Of: func(ctx context.Context) string {
			name, _ := ctx.Value(tenantKey{}).(string)
			return name
		},
		With: func(ctx context.Context, name string) context.Context {
			return context.WithValue(ctx, tenantKey{}, name)
		},
	}
	repos := map[string]Repo{"acme": {1: {1, "Ada", "red"}}, "globex": {1: {1, "Grace", "blue"}}}
	load := func(ctx context.Context, id int64) (User, error) { return repos[tenant.Of(ctx)].UserByID(ctx, id) }
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour, Scope: tenant,
		Read: levee.ReadThrough(loader.Func(load)),
	}))
	defer users.Close(ctx)

	for _, name := range []string{"acme", "globex", "acme"} {
		fmt.Println(name, must(users.Get(tenant.With(ctx, name), 1)))
	}
	_, err := users.Get(ctx, 1)
	fmt.Println("rejected with no tenant:", errors.Is(err, levee.ErrInvalidKey))
	// Output:
	// SELECT 1
	// acme {1 Ada red}
	// SELECT 1
	// globex {1 Grace blue}
	// acme {1 Ada red}
	// rejected with no tenant: true
}

// Two services share a Redis, and each has a cache called "user".
func ExampleConfig_prefix() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	billing := must(levee.New(levee.Config[int64, User]{Prefix: "billing:", Name: "user", Redis: rdb, TTL: time.Hour}))
	defer billing.Close(ctx)
	search := must(levee.New(levee.Config[int64, User]{Prefix: "search:", Name: "user", Redis: rdb, TTL: time.Hour}))
	defer search.Close(ctx)

	mustSucceed(billing.Set(ctx, 42, User{42, "Ada", "red"}))
	for _, users := range []*levee.Cache[int64, User]{billing, search} {
		info := must(users.Inspect(ctx, 42))
		fmt.Println(info.RedisKey, info.State)
	}
	// Output:
	// billing:levee:user:42 fresh
	// search:levee:user:42 missing
}

// A NotFoundError is how some repositories, such as ent's, report a missing record.
type NotFoundError struct{ ID int64 }

func (e *NotFoundError) Error() string { return fmt.Sprint("no user ", e.ID) }

func ExampleConfig_isNotFound() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	load := func(_ context.Context, id int64) (User, error) {
		fmt.Println("SELECT", id)
		return User{}, &NotFoundError{id}
	}
	users := must(levee.New(levee.Config[int64, User]{
		Name: "user", Redis: rdb, TTL: time.Hour,
		Read:       levee.ReadThrough(loader.Func(load)),
		IsNotFound: func(err error) bool { return errors.As(err, new(*NotFoundError)) },
	}))
	defer users.Close(ctx)

	for range 2 {
		_, err := users.Get(ctx, 7)
		fmt.Println("missing:", errors.Is(err, levee.ErrNotFound))
	}
	// Output:
	// SELECT 7
	// missing: true
	// missing: true
}

// A key may hold a time, with no Config.Key.
func ExampleConfig_timeKey() {
	ctx, _, rdb, stop := setUp()
	defer stop()
	type TeamDay struct {
		Team string
		Day  time.Time
	}
	countVisits := func(_ context.Context, key TeamDay) (int, error) {
		fmt.Println("COUNT", key.Team, key.Day.Format(time.DateOnly))
		return 100 + key.Day.Day(), nil
	}
	visits := must(levee.New(levee.Config[TeamDay, int]{
		Name: "visits", Redis: rdb, TTL: time.Hour,
		Read: levee.ReadThrough(loader.Func(countVisits)),
	}))
	defer visits.Close(ctx)

	for _, day := range []int{1, 2, 1} {
		fmt.Println(visits.Get(ctx, TeamDay{"red", time.Date(2026, time.March, day, 0, 0, 0, 0, time.UTC)}))
	}
	// Output:
	// COUNT red 2026-03-01
	// 101 <nil>
	// COUNT red 2026-03-02
	// 102 <nil>
	// 101 <nil>
}
