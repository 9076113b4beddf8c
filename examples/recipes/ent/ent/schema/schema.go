// Package schema describes the recipe's two tables to ent.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/edge"
	"entgo.io/ent/schema/field"
)

// A User owns pets.
type User struct{ ent.Schema }

// Fields includes a sensitive one, which JSON would leave out.
func (User) Fields() []ent.Field {
	return []ent.Field{field.String("name").Unique(), field.String("password_hash").Sensitive()}
}

// Edges leads to the user's pets.
func (User) Edges() []ent.Edge { return []ent.Edge{edge.To("pets", Pet.Type)} }

// A Pet belongs to a user.
type Pet struct{ ent.Schema }

// Fields has only the name.
func (Pet) Fields() []ent.Field { return []ent.Field{field.String("name")} }

// Edges leads back to the owner.
func (Pet) Edges() []ent.Edge {
	return []ent.Edge{edge.From("owner", User.Type).Ref("pets").Unique()}
}
