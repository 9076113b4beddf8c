// Package ent is what ent generates from the directory schema.
package ent

//go:generate go run entgo.io/ent/cmd/ent@v0.14.6 generate ./schema
