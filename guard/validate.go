package guard

import (
	"fmt"
	"reflect"

	"github.com/levee-cache/levee/internal/policy"
)

// Validate rejects the keys for which check returns an error, before they reach
// Redis or the database. The caller's error matches both that error and
// levee.ErrInvalidKey. K must be the cache's key type.
func Validate[K comparable](check func(K) error) Guard {
	if check == nil {
		return newInvalidGuard("guard.Validate: the function must not be nil")
	}
	return setter(func(p *policy.Policy) error {
		if err := checkKeyType[K]("guard.Validate", p); err != nil {
			return err
		}
		p.Validators = append(p.Validators, check)
		return nil
	})
}

func checkKeyType[K comparable](guard string, p *policy.Policy) error {
	if keys := reflect.TypeFor[K](); keys != p.KeyType {
		return fmt.Errorf("%s has key type %v, and must have the cache's key type %v", guard, keys, p.KeyType)
	}
	return nil
}
