// Shop is a small HTTP service that adds levee to an existing repository, package
// store, without changing it. caches.go configures the caches, shop.go invalidates them
// on writes, and http.go maps their errors to status codes.
//
//	go run ./examples/shop
//	go run ./examples/shop -redis localhost:6379 -postgres postgres://localhost/shop
//
// With no flags it runs on an in-process Redis and a temporary SQLite database.
// Instances that are given the same -redis and -postgres are one shop.
//
// With -follow, external SQL changes also invalidate the caches. That requires the
// server settings in docs/following.md, and creates a slot that you must drop
// afterwards:
//
//	SELECT pg_drop_replication_slot('levee_shop'); DROP PUBLICATION levee_shop;
//
// Requests to try:
//
//	curl localhost:8080/products/1
//	curl 'localhost:8080/products?id=1&id=2&id=99'
//	curl localhost:8080/skus/mug
//	curl localhost:8080/categories/tea
//	curl localhost:8080/products -d '{"sku":"oolong","category":"tea","cents":1100,"stock":5}'
//	curl localhost:8080/customers/ada/cart -X PUT -d '{"1":2}'
//	curl localhost:8080/customers/ada/orders -d '{"1":2,"3":1}'
//	curl localhost:8080/orders/1
//	curl localhost:8080/metrics
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	leveeprom "github.com/levee-cache/levee/contrib/prometheus"
	"github.com/levee-cache/levee/examples/internal/demo"
	"github.com/levee-cache/levee/examples/internal/tempdb"
	"github.com/levee-cache/levee/examples/shop/store"
)

const shutdownTimeout = 20 * time.Second

var (
	listen        = flag.String("listen", "localhost:8080", "`address` to serve HTTP on")
	postgresURL   = flag.String("postgres", "", "`URL` of a PostgreSQL database to use, instead of a temporary SQLite one")
	followChanges = flag.Bool("follow", false, "invalidate the caches from the change stream of -postgres")
	volatile      = flag.Bool("volatile", false, "queue carts on a Redis that can lose them; implied unless both -redis and -postgres are given")
)

func main() { demo.Main(run) }

func run(ctx context.Context, rdb *demo.Redis) (err error) {
	b := backends{redis: rdb.Client, volatile: *volatile || rdb.InProcess || *postgresURL == ""}
	if *followChanges {
		b.followURL = *postgresURL
	}
	var closeDB func() error
	switch {
	case *postgresURL != "":
		b.dialect, b.prefix = store.PostgreSQL, "shop:"
		b.db, err = sql.Open("pgx", *postgresURL)
		closeDB = b.db.Close
	case *followChanges:
		err = errors.New("-follow requires -postgres")
	default:
		b.dialect, b.prefix = store.SQLite, rdb.Name("shop:") // nothing cached may outlive a temporary database
		b.db, closeDB, err = tempdb.Open()
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeDB()) }()
	b.db.SetMaxOpenConns(32)

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	return serve(ctx, b, listener)
}

// serve runs one instance until ctx is canceled. It then finishes the requests in
// progress before it closes the caches.
func serve(ctx context.Context, b backends, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	s := &shop{backends: b, metrics: leveeprom.MustRegister(registry)}
	if err := s.open(ctx); err != nil {
		return errors.Join(err, s.close(ctx))
	}
	server := &http.Server{Handler: s.newRouter(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})), ReadTimeout: 10 * time.Second}
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	slog.Info("listening", "example_url", "http://"+listener.Addr().String()+"/products/1")

	var err error
	select {
	case err = <-serveErr:
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), s.close(ctx))
}
