package gorm

import (
	"context"
	"errors"
	"reflect"

	"gorm.io/gorm"

	"github.com/levee-cache/levee"
)

// registerCallbacks calls invalidate for each row that db creates, updates or deletes,
// before the commit. If a statement does not name its rows, as in db.Delete(&Author{}, 1),
// invalidate gets a zero model. It is not called for Exec, or for Table with no model.
func registerCallbacks(db *gorm.DB, invalidate func(ctx context.Context, row any) error) error {
	invalidateRows := func(tx *gorm.DB) {
		if tx.Error != nil || tx.Statement.Schema == nil {
			return
		}
		for _, row := range extractRows(tx.Statement.ReflectValue, tx.Statement.Schema.ModelType) {
			// A pending invalidation is retried, so it need not fail the write.
			if err := invalidate(tx.Statement.Context, row); !errors.Is(err, levee.ErrPending) {
				_ = tx.AddError(err)
			}
		}
	}
	const commit = "gorm:commit_or_rollback_transaction"
	create, update, remove := db.Callback().Create(), db.Callback().Update(), db.Callback().Delete()
	return errors.Join(
		create.Before("gorm:before_create").Register("levee:begin", beginTx),
		create.Before(commit).Register("levee:invalidate", invalidateRows),
		create.After(commit).Register("levee:end", endTx),
		update.Before("gorm:before_update").Register("levee:begin", beginTx),
		update.Before(commit).Register("levee:invalidate", invalidateRows),
		update.After(commit).Register("levee:end", endTx),
		remove.Before("gorm:before_delete").Register("levee:begin", beginTx),
		remove.Before(commit).Register("levee:invalidate", invalidateRows),
		remove.After(commit).Register("levee:end", endTx),
	)
}

// beginTx and endTx wrap a levee.Tx around the transaction that GORM opens for a single
// statement. They do nothing inside a larger transaction, whose levee.Tx must not end
// before the commit.
func beginTx(tx *gorm.DB) {
	if _, ownsTransaction := tx.InstanceGet("gorm:started_transaction"); !ownsTransaction {
		return
	}
	outer := tx.Statement.Context
	ctx, finish := levee.Begin(outer)
	tx.Statement.Context = context.WithValue(ctx, txKey{}, tx) // for hooks that read the cache
	tx.InstanceSet("levee:end", func() {
		tx.Error = finish(tx.Error)
		tx.Statement.Context = outer
	})
}

func endTx(tx *gorm.DB) {
	if finish, ok := tx.InstanceGet("levee:end"); ok {
		finish.(func())()
	}
}

// extractRows returns the models in a statement's value: one model, a slice of them, or a map.
func extractRows(value reflect.Value, model reflect.Type) (rows []any) {
	value = reflect.Indirect(value)
	switch {
	case value.Kind() == reflect.Slice, value.Kind() == reflect.Array:
		for _, element := range value.Seq2() {
			rows = append(rows, extractRows(element, model)...)
		}
		return rows
	case value.IsValid() && value.Type() == model:
		return []any{value.Interface()}
	}
	return []any{reflect.Zero(model).Interface()}
}
