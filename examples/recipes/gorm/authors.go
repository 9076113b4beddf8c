// Package gorm is the recipe for GORM. Models are cached as they are, with
// gorm.Model and the associations that the loader preloads. Code still writes
// through GORM, whose callbacks invalidate the cache.
package gorm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/levee-cache/levee"
	"github.com/levee-cache/levee/loader"
)

// An Author is cached together with their books.
type Author struct {
	gorm.Model
	Name  string
	Books []Book
}

// A Book is part of its author's entry, so a change to it invalidates the author.
type Book struct {
	gorm.Model
	AuthorID uint
	Title    string
}

// Authors is a cache of authors.
type Authors struct {
	*levee.Cache[uint, Author]
	db *gorm.DB
}

// NewAuthors registers callbacks on db, so call it once, before the first write.
func NewAuthors(db *gorm.DB, rdb redis.UniversalClient) (*Authors, error) {
	a := &Authors{db: db}
	loadByIDs := func(ctx context.Context, ids []uint) (authors []Author, err error) {
		err = a.DB(ctx).Preload("Books").Find(&authors, ids).Error
		return authors, err
	}
	cache, err := levee.New(levee.Config[uint, Author]{
		Name:     "author",
		Redis:    rdb,
		TTL:      30 * time.Minute,
		NotFound: gorm.ErrRecordNotFound,
		Read:     levee.ReadThrough(loader.Rows(loadByIDs, func(author Author) uint { return author.ID })),
		Tags: func(_ uint, author Author) (tags []string) {
			for _, book := range author.Books {
				tags = append(tags, bookTag(book))
			}
			return tags
		},
	})
	if err != nil {
		return nil, err
	}
	a.Cache = cache
	if err := registerCallbacks(db, a.invalidate); err != nil {
		return nil, errors.Join(err, cache.Close(context.Background()))
	}
	return a, nil
}

// bookTag invalidates a book's previous author, which GORM's callbacks do not provide.
func bookTag(book Book) string { return fmt.Sprint("book:", book.ID) }

// invalidate invalidates the entries that contain row.
func (a *Authors) invalidate(ctx context.Context, row any) error {
	switch row := row.(type) {
	case Author:
		if row.ID == 0 {
			return a.Clear(ctx) // the statement selected its rows by a condition
		}
		return a.Invalidate(ctx, row.ID)
	case Book:
		if row.ID == 0 {
			return a.Clear(ctx)
		}
		return errors.Join(a.InvalidateTags(ctx, bookTag(row)), a.Invalidate(ctx, row.AuthorID))
	}
	return nil
}

type txKey struct{}

// DB returns the context's transaction, or else the database. Under levee.Tx a
// loader gets its caller's context, so it sees the transaction's rows and needs no
// second connection.
func (a *Authors) DB(ctx context.Context) *gorm.DB {
	db, ok := ctx.Value(txKey{}).(*gorm.DB)
	if !ok {
		db = a.db
	}
	return db.Session(&gorm.Session{NewDB: true, Context: ctx})
}

// Transaction calls fn with a context that holds a transaction. Use it instead of
// GORM's own, after which an old row can stay cached until guard.DoubleDelete's delay ends.
func (a *Authors) Transaction(ctx context.Context, fn func(context.Context) error) error {
	return levee.Tx(ctx, func(ctx context.Context) error {
		return a.DB(ctx).Transaction(func(tx *gorm.DB) error { return fn(context.WithValue(ctx, txKey{}, tx)) })
	})
}
