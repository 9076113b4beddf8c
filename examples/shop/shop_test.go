package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/examples/internal/tempdb"
	"github.com/levee-cache/levee/examples/shop/store"
	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

// An instance is a running shop, accessed over HTTP.
type instance struct {
	t    *testing.T
	url  string
	stop func()
}

func startInstance(t *testing.T, b backends) instance {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var served sync.WaitGroup
	served.Go(func() {
		defer listener.Close()
		assert.NoError(t, serve(ctx, b, listener))
	})
	in := instance{t, "http://" + listener.Addr().String(), func() { cancel(); served.Wait() }}
	t.Cleanup(in.stop)
	in.assertResponse("GET /metrics", http.StatusOK) // waits until the tables exist
	return in
}

// sendRequest sends a request written as "METHOD path body".
func (in instance) sendRequest(request string) (status int, body string) {
	in.t.Helper()
	parts := append(strings.SplitN(request, " ", 3), "")
	r, err := http.NewRequestWithContext(in.t.Context(), parts[0], in.url+parts[1], strings.NewReader(parts[2]))
	require.NoError(in.t, err)
	response, err := http.DefaultClient.Do(r)
	require.NoError(in.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(in.t, err)
	return response.StatusCode, string(data)
}

func (in instance) assertResponse(request string, status int, parts ...string) {
	in.t.Helper()
	actual, body := in.sendRequest(request)
	assert.Equal(in.t, status, actual, "%s: %s", request, body)
	for _, part := range parts {
		assert.Contains(in.t, body, part, request)
	}
}

func newSQLiteBackends(t *testing.T, client *redis.Client) backends {
	db, remove, err := tempdb.Open()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, remove()) })
	return backends{db: db, dialect: store.SQLite, redis: client, prefix: "shop:", volatile: true}
}

func TestTwoInstances(t *testing.T) {
	t.Parallel()
	t.Run("in-process", func(t *testing.T) {
		b := newSQLiteBackends(t, leveetest.NewRedis(t).Client())
		exerciseEndpoints(t, b, b)
	})
	t.Run("Redis and PostgreSQL", func(t *testing.T) {
		server := testenv.StartRedis(t, "--appendonly", "yes")
		db, err := sql.Open("pgx", testenv.StartPostgres(t).URL)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		first := backends{db: db, dialect: store.PostgreSQL, redis: newACLClient(t, server), prefix: "shop:"}
		second := first
		second.redis = newACLClient(t, server)
		exerciseEndpoints(t, first, second)
		assert.Empty(t, server.Client().Do(t.Context(), "ACL", "LOG").Val(), "the ACL must deny no command")
	})
}

func TestFollowDetectsExternalSQL(t *testing.T) {
	t.Parallel()
	url := testenv.StartLogicalPostgres(t, "fsync=off").URL
	db, err := sql.Open("pgx", url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	in := startInstance(t, backends{db: db, dialect: store.PostgreSQL, redis: testenv.StartRedis(t).Client(), prefix: "shop:", volatile: true, followURL: url})
	in.assertResponse("GET /products/1", http.StatusOK, `"sku":"sencha"`)
	in.assertResponse("GET /skus/gyokuro", http.StatusNotFound)
	in.assertResponse("GET /categories/tea", http.StatusOK, "sencha")
	in.assertResponse("GET /categories/rare", http.StatusOK, "[]")
	in.assertResponse("GET /orders/1", http.StatusNotFound)

	_, err = db.Exec(`UPDATE shop_products SET sku = 'gyokuro', category = 'rare' WHERE id = 1;
		INSERT INTO shop_orders (customer, cents) VALUES ('ada', 1)`)
	require.NoError(t, err)
	for request, expected := range map[string]string{
		"GET /products/1":      "gyokuro",
		"GET /skus/gyokuro":    `"id":1`,
		"GET /categories/tea":  `"cents":700,"stock":10}]`, // assam is now the last
		"GET /categories/rare": "gyokuro",
		"GET /orders/1":        "ada",
	} {
		assert.Eventually(t, func() bool {
			_, body := in.sendRequest(request)
			return strings.Contains(body, expected)
		}, time.Minute, 10*time.Millisecond, request)
	}
	in.assertResponse("GET /skus/sencha", http.StatusNotFound)
}

// newACLClient returns a client limited to the commands that docs/operations.md lists,
// and to the keys and channels with the shop's prefix.
func newACLClient(t *testing.T, server *testenv.Server) *redis.Client {
	docs, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	rules := regexp.MustCompile(`ACL SETUSER app (.*)`).FindStringSubmatch(string(docs))
	require.NotNil(t, rules)
	prefixed := strings.NewReplacer("~levee", "~shop:levee", "&levee", "&shop:levee").Replace(rules[1])
	require.NoError(t, server.Client().ACLSetUser(t.Context(), "app", strings.Fields(prefixed)...).Err())
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "password"})
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// exerciseEndpoints caches each response through one instance, and then changes the
// data through the other.
func exerciseEndpoints(t *testing.T, first, second backends) {
	const ok, notFound = http.StatusOK, http.StatusNotFound
	a, b := startInstance(t, first), startInstance(t, second)

	a.assertResponse("GET /products?id=1&id=3&id=99", ok, `"1":{"id":1,"sku":"sencha"`, `"3":{"id":3,"sku":"mug"`)
	a.assertResponse("GET /metrics", ok, `levee_loaded_keys_total{cache="product"}`, `levee_queue_depth{cache="cart"}`)

	a.assertResponse("GET /products/4", notFound)
	a.assertResponse("GET /skus/oolong", notFound)
	a.assertResponse("GET /categories/tea", ok, "sencha", "assam")
	b.assertResponse(`POST /products {"sku":"oolong","category":"tea","cents":1100,"stock":5}`, ok, `"id":4`)
	a.assertResponse("GET /products/4", ok, "oolong")
	a.assertResponse("GET /skus/oolong", ok, `"id":4`)
	a.assertResponse("GET /categories/tea", ok, "oolong")
	b.assertResponse(`POST /products {"sku":"oolong","category":"tea"}`, http.StatusConflict)

	a.assertResponse("GET /orders/1", notFound)
	b.assertResponse(`POST /customers/ada/orders {"1":2,"4":1}`, ok, `"id":1`, `"cents":2900`)
	a.assertResponse("GET /orders/1", ok, `"customer":"ada"`)
	a.assertResponse("GET /products/1", ok, `"stock":8`)
	a.assertResponse("GET /categories/tea", ok, `"stock":8`, `"stock":4`)
	b.assertResponse(`POST /customers/ada/orders {"1":1,"3":4}`, http.StatusConflict, "product 3")
	a.assertResponse("GET /products/1", ok, `"stock":8`)

	a.assertResponse("GET /customers/ada/cart", notFound)
	b.assertResponse(`PUT /customers/ada/cart {"2":1}`, ok)
	a.assertResponse("GET /customers/ada/cart", ok, `{"2":1}`)
	b.assertResponse("DELETE /customers/ada/cart", ok)
	a.assertResponse("GET /customers/ada/cart", notFound)

	a.assertResponse(`PUT /customers/chen/cart {"3":2}`, ok)
	b.stop()
	a.stop()
	var carts string
	require.NoError(t, first.db.QueryRow(`SELECT string_agg(customer || items, '') FROM shop_carts`).Scan(&carts))
	assert.Equal(t, `chen{"3":2}`, carts, "shutdown must flush the queue")
}

func TestBloomRejectsNonexistentIDs(t *testing.T) {
	t.Parallel()
	in := startInstance(t, newSQLiteBackends(t, leveetest.NewRedis(t).Client()))
	id := 1000
	require.Eventually(t, func() bool {
		id++
		in.assertResponse(fmt.Sprint("GET /products/", id), http.StatusNotFound)
		_, metrics := in.sendRequest("GET /metrics")
		return !strings.Contains(metrics, `levee_refusals_total{cache="product",guard="bloom"} 0`)
	}, time.Minute, 10*time.Millisecond)
}

func TestWithoutRedisOnlyCartsAreUnavailable(t *testing.T) {
	t.Parallel()
	r := leveetest.NewRedis(t)
	in := startInstance(t, newSQLiteBackends(t, r.Client()))
	in.assertResponse("GET /products/3", http.StatusOK, `"stock":3`)

	r.Stop()
	in.assertResponse(`POST /customers/ada/orders {"3":1}`, http.StatusOK)
	in.assertResponse("GET /products/3", http.StatusOK, `"stock":2`)
	in.assertResponse(`PUT /customers/ada/cart {"2":1}`, http.StatusServiceUnavailable)

	r.Start()
	in.assertResponse("GET /products/3", http.StatusOK, `"stock":2`)
	in.assertResponse(`PUT /customers/ada/cart {"2":1}`, http.StatusOK)
}

func TestDatabaseErrorsOpenTheBreaker(t *testing.T) {
	t.Parallel()
	b := newSQLiteBackends(t, leveetest.NewRedis(t).Client())
	in := startInstance(t, b)
	_, err := b.db.Exec(`DROP TABLE shop_orders`)
	require.NoError(t, err)
	for id := range 5 {
		in.assertResponse(fmt.Sprint("GET /orders/", id), http.StatusInternalServerError)
	}
	in.assertResponse("GET /orders/9", http.StatusServiceUnavailable)
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	in := startInstance(t, newSQLiteBackends(t, leveetest.NewRedis(t).Client()))
	for _, request := range []string{
		"GET /products/one",
		"GET /products",
		"GET /products?id=1&id=x",
		"GET /skus/a%00b",
		`POST /products {"sku":"","category":"tea"}`,
		`POST /products {"sku":"x","category":"tea","cents":-1}`,
		`POST /customers/ada/orders {"1":-2}`,
		`POST /customers/ada/orders {}`,
		`POST /customers/a%20b/orders {"1":1}`,
		`PUT /customers/ada/cart [`,
		`PUT /customers/a%20b/cart {"1":1}`,
	} {
		in.assertResponse(request, http.StatusBadRequest)
	}
}
