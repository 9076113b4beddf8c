package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"
)

// A valueType generates the value of record i, whose id is recordID(i).
type valueType[V any] struct {
	value func(i int) V
	id    func(*V) int64    // checked on every call
	equal func(a, b V) bool // checked for every record, outside the timed sections
}

// user is the default record: 290 bytes of JSON.
type user struct {
	ID        int64     `json:"id"`
	Name      string    `json:"name"`
	Email     string    `json:"email"`
	Bio       string    `json:"bio"`
	Roles     []string  `json:"roles"`
	Active    bool      `json:"active"`
	Balance   int64     `json:"balance"`
	Revision  int64     `json:"revision"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
}

var users = valueType[user]{
	value: func(i int) user {
		created := time.Date(2024, 1, 1, 0, 0, i, 0, time.UTC)
		return user{
			ID:        recordID(i),
			Name:      fmt.Sprint("Customer ", recordID(i)),
			Email:     fmt.Sprintf("customer%d@example.com", recordID(i)),
			Bio:       "Collects old maps, and repairs bicycles on Sunday.",
			Roles:     []string{"reader", "editor", "billing"},
			Active:    true,
			Balance:   int64(10_000 + i%90_000),
			CreatedAt: created,
			UpdatedAt: created.Add(1000 * time.Hour),
		}
	},
	id:    func(u *user) int64 { return u.ID },
	equal: func(a, b user) bool { return reflect.DeepEqual(a.inUTC(), b.inUTC()) },
}

// inUTC normalizes times, because msgpack decodes them into the local zone.
func (u user) inUTC() user {
	u.CreatedAt, u.UpdatedAt = u.CreatedAt.UTC(), u.UpdatedAt.UTC()
	return u
}

// profileCard is flat: assigning it makes a copy that shares nothing mutable.
type profileCard struct {
	ID          int64
	Name, Email string
	Active      bool
	Balance     int64
}

var cards = valueType[profileCard]{
	value: func(i int) profileCard {
		u := users.value(i)
		return profileCard{u.ID, u.Name, u.Email, u.Active, u.Balance}
	},
	id:    func(c *profileCard) int64 { return c.ID },
	equal: func(a, b profileCard) bool { return a == b },
}

// counter is 16 bytes.
type counter struct{ ID, Count int64 }

var counters = valueType[counter]{
	value: func(i int) counter { return counter{recordID(i), int64(i) * 7919} },
	id:    func(c *counter) int64 { return c.ID },
	equal: func(a, b counter) bool { return a == b },
}

// A document holds text or bytes.
type document struct {
	ID   int64
	Text string `json:",omitempty"`
	Data []byte `json:",omitempty"`
}

func newDocumentType(fill func(*document, *rand.Rand)) valueType[document] {
	return valueType[document]{
		value: func(i int) document {
			d := document{ID: recordID(i)}
			fill(&d, newSeededRand(i))
			return d
		},
		id:    func(d *document) int64 { return d.ID },
		equal: func(a, b document) bool { return a.ID == b.ID && a.Text == b.Text && bytes.Equal(a.Data, b.Data) },
	}
}

// randomBytes generates incompressible documents of size bytes.
func randomBytes(size int) valueType[document] {
	return newDocumentType(func(d *document, random *rand.Rand) {
		d.Data = make([]byte, size)
		for n := range d.Data {
			d.Data[n] = byte(random.Uint32())
		}
	})
}

// compressibleText generates documents of size bytes that compress about as well as
// English: words follow a Zipf distribution, and rarer words are longer.
func compressibleText(size int) valueType[document] {
	const vocabularySize, letters = 20_000, "eeeeetttaaaooiinnsshhrrdlcumwfgypb"
	return newDocumentType(func(d *document, random *rand.Rand) {
		var text strings.Builder
		for rank := rand.NewZipf(random, 1.1, 2, vocabularySize); text.Len() < size; text.WriteByte(' ') {
			word := rank.Uint64()
			letterSource := rand.NewPCG(word, 0)
			for remaining := 8 * (word + 1); remaining > 0; remaining /= 4 {
				text.WriteByte(letters[letterSource.Uint64()%uint64(len(letters))])
			}
		}
		d.Text = text.String()[:size]
	})
}
