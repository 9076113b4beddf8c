package codec

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIdentityDistinguishesTypes(t *testing.T) {
	type team struct{ Name string }
	type user struct{ Name string }
	assert.NotEqual(t, DefaultKeyIdentity[int, team](), DefaultKeyIdentity[int, user]())
	assert.NotEqual(t, DefaultKeyIdentity[int64, user](), DefaultKeyIdentity[userID, user]())

	type identities struct{ defaultKey, customKey uint64 }
	// Each function represents an application version that declares types of the same names.
	original := func() identities {
		type member struct{ Org, User int }
		return identities{DefaultKeyIdentity[member, user](), CustomKeyIdentity[member, user]()}
	}
	valueFieldAdded := func() identities {
		type member struct{ Org, User int }
		type user struct{ Name, Email string }
		return identities{DefaultKeyIdentity[member, user](), CustomKeyIdentity[member, user]()}
	}
	keyFieldsSwapped := func() identities {
		type member struct{ User, Org int }
		return identities{DefaultKeyIdentity[member, user](), CustomKeyIdentity[member, user]()}
	}
	assert.Equal(t, original().defaultKey, valueFieldAdded().defaultKey)
	assert.NotEqual(t, original().defaultKey, keyFieldsSwapped().defaultKey)
	assert.Equal(t, original().customKey, keyFieldsSwapped().customKey, "Config.Key defines the layout of the key string")
}

func TestIsNil(t *testing.T) {
	assert.True(t, IsNil(nil))
	assert.True(t, IsNil((*row)(nil)))
	assert.False(t, IsNil([]int(nil)))
	assert.False(t, IsNil(new(row)))
}
