package levee_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/levee-cache/levee"
)

// An ORM's entity holds its connection, in generated code that cannot be tagged.
func ExampleSkipField() {
	type config struct{ log func(...any) }
	type User struct {
		config
		Name        string
		loadedEdges [2]bool
	}
	ctx := context.Background()

	users, err := levee.New(levee.Config[int, *User]{
		Name:  "user",
		TTL:   time.Hour,
		Local: levee.Local{MaxEntries: 1000},
		Codec: levee.DefaultCodec[*User](levee.SkipField("*.config")),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Close(ctx)

	err = users.Set(ctx, 1, &User{config: config{log: log.Print}, Name: "Ada", loadedEdges: [2]bool{true}})
	if err != nil {
		fmt.Println(err)
	}
	user, _, _ := users.Peek(ctx, 1)
	fmt.Println(user.Name, user.loadedEdges, user.log == nil)
	// Output: Ada [true false] true
}

// One field's type has a custom codec, and the rest of the value uses the default.
func ExampleTypeCodec() {
	type Profile struct {
		Name string
		Zone *time.Location
	}
	ctx := context.Background()

	byName := levee.CodecFunc("v1",
		func(zone *time.Location) ([]byte, error) { return []byte(zone.String()), nil },
		func(name []byte) (*time.Location, error) { return time.LoadLocation(string(name)) })
	profiles, err := levee.New(levee.Config[int, Profile]{
		Name:  "profile",
		TTL:   time.Hour,
		Local: levee.Local{MaxEntries: 1000},
		Codec: levee.DefaultCodec[Profile](levee.TypeCodec(byName)),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer profiles.Close(ctx)

	err = profiles.Set(ctx, 1, Profile{Name: "Ada", Zone: time.UTC})
	if err != nil {
		fmt.Println(err)
	}
	profile, _, _ := profiles.Peek(ctx, 1)
	fmt.Println(profile.Name, profile.Zone)
	// Output: Ada UTC
}
