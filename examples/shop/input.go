package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"

	"github.com/levee-cache/levee/examples/shop/store"
)

// These keep a request small, and the total of an order within an int64.
const (
	maxBodyBytes = 1 << 16
	maxItems     = 100
	maxAmount    = 100_000_000
)

var (
	errBadRequest = errors.New("bad request")
	validName     = regexp.MustCompile(`^[\pL\pN_-]{1,64}$`)
)

// checkInput returns an error that wraps errBadRequest unless ok is true.
func checkInput(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%w: %s", errBadRequest, fmt.Sprintf(format, args...))
}

// checkName is for SKUs, categories and customers.
func checkName(name string) error {
	return checkInput(validName.MatchString(name), `name must be 1 to 64 letters, digits, "_" or "-"`)
}

func parseName(text string) (string, error) { return text, checkName(text) }

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	return id, checkInput(err == nil, "id must be an integer")
}

func readJSON[T any](r *http.Request) (value T, err error) {
	err = json.NewDecoder(r.Body).Decode(&value)
	return value, checkInput(err == nil, "invalid JSON body: %v", err)
}

func readProduct(r *http.Request) (store.Product, error) {
	p, err := readJSON[store.Product](r)
	return p, cmp.Or(err, checkName(p.SKU), checkName(p.Category),
		checkInput(min(p.Cents, p.Stock) >= 0 && max(p.Cents, p.Stock) <= maxAmount, "cents and stock must be from 0 to %d", maxAmount))
}

func readCart(r *http.Request) (store.Cart, error) {
	cart, err := readJSON[store.Cart](r)
	for _, quantity := range cart {
		err = cmp.Or(err, checkInput(quantity > 0 && quantity <= maxAmount, "quantity must be from 1 to %d", maxAmount))
	}
	return cart, cmp.Or(err, checkInput(len(cart) > 0 && len(cart) <= maxItems, "cart must have 1 to %d products", maxItems))
}

// readIDs reads a query such as ?id=1&id=2.
func readIDs(r *http.Request) (ids []int64, err error) {
	for _, text := range r.URL.Query()["id"] {
		id, parseErr := parseID(text)
		ids, err = append(ids, id), cmp.Or(err, parseErr)
	}
	return ids, cmp.Or(err, checkInput(len(ids) > 0 && len(ids) <= maxItems, "query must have 1 to %d ids, as in ?id=1&id=2", maxItems))
}
