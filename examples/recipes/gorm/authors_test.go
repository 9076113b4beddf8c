package gorm

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/levee-cache/levee/internal/testenv"
	"github.com/levee-cache/levee/leveetest"
)

// A review has a hook that reads the cache.
type review struct {
	ID         uint
	AuthorID   uint
	AuthorName string
	authors    *Authors
}

func (r *review) BeforeCreate(tx *gorm.DB) error {
	author, err := r.authors.Get(tx.Statement.Context, r.AuthorID)
	r.AuthorName = author.Name
	return err
}

func TestAuthors(t *testing.T) {
	// With one connection, a loader that ignored the transaction would wait for the deadline.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	db, err := gorm.Open(postgres.Open(testenv.StartPostgres(t, "fsync=off").URL))
	require.NoError(t, err)
	require.NoError(t, db.AutoMigrate(&Author{}, &Book{}, &review{}))
	pool, err := db.DB()
	require.NoError(t, err)
	pool.SetMaxOpenConns(1)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	authors, err := NewAuthors(db, leveetest.NewRedis(t).Client())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, authors.Close(context.Background())) })
	db = db.WithContext(ctx)
	// get leaves the author cached, so a later change is visible only if it invalidates the entry.
	get := func(ctx context.Context, id uint) Author {
		t.Helper()
		author, err := authors.Get(ctx, id)
		require.NoError(t, err)
		return author
	}

	_, err = authors.Get(ctx, 2)
	require.ErrorIs(t, err, gorm.ErrRecordNotFound)
	austen, eliot := &Author{Name: "Austen"}, &Author{Name: "Eliot"}
	require.NoError(t, db.Create([]*Author{austen, eliot}).Error)
	assert.Empty(t, get(ctx, 1).Books)
	assert.Empty(t, get(ctx, 2).Books)

	emma := &Book{AuthorID: 2, Title: "Emma"}
	require.NoError(t, db.Create(emma).Error)
	assert.Len(t, get(ctx, 2).Books, 1)
	require.NoError(t, db.Model(emma).Update("author_id", 1).Error)
	assert.Empty(t, get(ctx, 2).Books, "the book's old author")
	assert.Len(t, get(ctx, 1).Books, 1)

	require.NoError(t, db.Model(eliot).Update("name", "George Eliot").Error)
	assert.Equal(t, "George Eliot", get(ctx, 2).Name)
	var row Author
	require.NoError(t, db.Preload("Books").First(&row, 1).Error)
	loads := authors.Stats().Loads
	assert.Equal(t, row, get(ctx, 1), "a hit equals the row")
	assert.Equal(t, loads, authors.Stats().Loads, "a change to another author must not invalidate author 1")

	require.NoError(t, db.Model(&Author{}).Where("name = ?", "Austen").Update("name", "Jane Austen").Error)
	assert.Equal(t, "Jane Austen", get(ctx, 1).Name, "a write by condition")

	errRollback := errors.New("rollback")
	for _, outcome := range []error{errRollback, nil} {
		assert.Equal(t, "Jane Austen", get(ctx, 1).Name)
		require.ErrorIs(t, authors.Transaction(ctx, func(ctx context.Context) error {
			require.NoError(t, authors.DB(ctx).Model(austen).Update("name", "A Lady").Error)
			assert.Equal(t, "A Lady", get(ctx, 1).Name, "a read sees its transaction's rows")
			return outcome
		}), outcome)
	}
	assert.Equal(t, "A Lady", get(ctx, 1).Name)

	require.NoError(t, authors.Invalidate(ctx, 1))
	newReview := &review{AuthorID: 1, authors: authors}
	require.NoError(t, db.Create(newReview).Error)
	assert.Equal(t, "A Lady", newReview.AuthorName)

	get(ctx, 2)
	require.NoError(t, db.Delete(eliot).Error)
	_, err = authors.Get(ctx, 2)
	assert.ErrorIs(t, err, gorm.ErrRecordNotFound, "a soft-deleted row must be reported as not found")
}
