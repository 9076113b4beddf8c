package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/examples/shop/store"
)

func (s *shop) newRouter(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /products/{key}", newKeyHandler(parseID, s.products.Get))
	mux.Handle("GET /skus/{key}", newKeyHandler(parseName, s.skus.Get))
	mux.Handle("GET /categories/{key}", newKeyHandler(parseName, s.categories.Get))
	mux.Handle("GET /orders/{key}", newKeyHandler(parseID, s.orders.Get))
	mux.Handle("POST /customers/{key}/orders", newCartHandler(s.placeOrder))
	mux.Handle("GET /customers/{key}/cart", newKeyHandler(parseName, s.carts.Get))
	mux.Handle("PUT /customers/{key}/cart", newCartHandler(s.carts.Save))
	mux.Handle("DELETE /customers/{key}/cart", newKeyHandler(parseName, func(ctx context.Context, customer string) (store.Cart, error) {
		return store.Cart{}, s.carts.Destroy(ctx, customer)
	}))
	mux.Handle("GET /products", newJSONHandler(func(r *http.Request) (any, error) {
		ids, err := readIDs(r)
		if err != nil {
			return nil, err
		}
		return s.products.GetMany(r.Context(), ids)
	}))
	mux.Handle("POST /products", newJSONHandler(func(r *http.Request) (any, error) {
		p, err := readProduct(r)
		if err != nil {
			return nil, err
		}
		return s.addProduct(r.Context(), p)
	}))
	return http.MaxBytesHandler(mux, maxBodyBytes)
}

// newKeyHandler returns a handler that calls handle with the path's key.
func newKeyHandler[K, V any](parse func(string) (K, error), handle func(context.Context, K) (V, error)) http.Handler {
	return newJSONHandler(func(r *http.Request) (any, error) {
		key, err := parse(r.PathValue("key"))
		if err != nil {
			return nil, err
		}
		return handle(r.Context(), key)
	})
}

// newCartHandler returns a handler that calls handle with the path's customer and the
// body's cart.
func newCartHandler[V any](handle func(context.Context, string, store.Cart) (V, error)) http.Handler {
	return newJSONHandler(func(r *http.Request) (any, error) {
		customer, nameErr := parseName(r.PathValue("key"))
		cart, cartErr := readCart(r)
		if err := cmp.Or(nameErr, cartErr); err != nil {
			return nil, err
		}
		return handle(r.Context(), customer, cart)
	})
}

// newJSONHandler returns a handler that sends handle's value as JSON, or its error as a
// status code.
func newJSONHandler(handle func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := handle(r)
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(value) // fails only if the client has disconnected
		case errors.Is(err, levee.ErrNotFound):
			http.Error(w, "not found", http.StatusNotFound)
		case errors.Is(err, errBadRequest):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, store.ErrConflict):
			http.Error(w, err.Error(), http.StatusConflict)
		case errors.Is(err, levee.ErrOverloaded), errors.Is(err, levee.ErrUnavailable):
			w.Header().Set("Retry-After", "1")
			http.Error(w, "service unavailable", http.StatusServiceUnavailable)
		default:
			slog.Error("request failed", "route", r.Pattern, "error", err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}
