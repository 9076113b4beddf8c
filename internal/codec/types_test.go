package codec

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// row is a typical database row.
type row struct {
	ID, OrgID            int64
	Email, Name, Bio     string
	Avatar               string
	Age                  int
	Active               bool
	Balance              float64
	Roles                []string
	CreatedAt, UpdatedAt time.Time
}

func sampleRow() row {
	return row{
		ID: 1234567, OrgID: 42, Email: "user1234567@example.com", Name: "Example Account Name",
		Bio:    strings.Repeat("Writes Go and reads logs. ", 5),
		Avatar: "https://cdn.example.com/avatars/1234567/large.png",
		Age:    36, Active: true, Balance: 1024.37, Roles: []string{"admin", "billing", "support"},
		CreatedAt: time.Date(2024, 3, 1, 12, 30, 0, 123456000, time.UTC),
		UpdatedAt: time.Date(2025, 7, 9, 8, 15, 0, 654321000, time.UTC),
	}
}

// decimal has only unexported fields, and methods that panic on its zero value. Its
// name and fields are hashed into a golden fingerprint.
type decimal struct {
	coefficient *big.Int
	exponent    int
}

func newDecimal(coefficient int64, exponent int) decimal {
	return decimal{big.NewInt(coefficient), exponent}
}

func (d decimal) MarshalBinary() ([]byte, error) {
	return []byte(new(big.Int).Set(d.coefficient).String() + "e" + strconv.Itoa(d.exponent)), nil
}

func (d *decimal) UnmarshalBinary(b []byte) (err error) {
	coefficient, exponent, _ := strings.Cut(string(b), "e")
	d.coefficient = new(big.Int)
	if len(coefficient) > 100 || d.coefficient.UnmarshalText([]byte(coefficient)) != nil {
		return errors.New("bad decimal")
	}
	d.exponent, err = strconv.Atoi(exponent)
	return err
}

// bufferRetainer retains the slice passed to UnmarshalText.
type bufferRetainer struct{ b []byte }

func (h bufferRetainer) MarshalText() ([]byte, error)  { return h.b, nil }
func (h *bufferRetainer) UnmarshalText(b []byte) error { h.b = b; return nil }

// account marshals as JSON, as go-redis values commonly do, which omits Password.
type account struct {
	Name     string
	Password string `json:"-"`
}

func (a account) MarshalBinary() ([]byte, error)  { return json.Marshal(a) }
func (a *account) UnmarshalBinary(b []byte) error { return json.Unmarshal(b, a) }

// mixed has methods that preserve its unexported field and corrupt the others.
type mixed struct {
	Tags    []string
	Scratch string `levee:"-"`
	secret  string
}

func (m mixed) GobEncode() ([]byte, error) { return []byte(m.secret), nil }
func (m *mixed) GobDecode(b []byte) error {
	*m = mixed{Tags: []string{"wrong"}, Scratch: "wrong", secret: string(b)}
	return nil
}

// faulty's methods inject the fault that its content names.
type faulty struct{ fault []byte }

var errFaulty = errors.New("faulty")

func injectFault(fault []byte, operation string) error {
	switch string(fault) {
	case operation + " panics":
		panic("boom")
	case operation + " fails":
		return errFaulty
	}
	return nil
}

func (f faulty) MarshalBinary() ([]byte, error) { return f.fault, injectFault(f.fault, "marshal") }
func (f *faulty) UnmarshalBinary(b []byte) error {
	f.fault = b
	return injectFault(b, "unmarshal")
}

type (
	deletedAt sql.NullTime
	date      time.Time
	model     struct {
		ID                   uint
		CreatedAt, UpdatedAt time.Time
		DeletedAt            deletedAt
	}
	numeric struct {
		Int   *big.Int
		Exp   int32
		Valid bool
	}
	tree struct {
		Name     string
		Parent   *tree
		Children []*tree
		Index    map[string]tree
	}
)

func mustDefault[V any](t testing.TB, options ...Option) *Codec[V] {
	t.Helper()
	c, err := Default[V](options...)
	require.NoError(t, err)
	return c
}

func mustEncode[V any](t testing.TB, v V) string {
	t.Helper()
	payload, err := mustDefault[V](t).Encode(v)
	require.NoError(t, err)
	return payload
}

// roundTrips returns the result of passing v through each of c's decode and copy
// methods, by method name.
func roundTrips[V any](t require.TestingT, c *Codec[V], v V) map[string]V {
	out := map[string]V{}
	payload, err := c.Encode(v)
	require.NoError(t, err)
	require.NotEmpty(t, payload)
	named, err := c.EncodeNamed(nil, v)
	require.NoError(t, err)

	out["Decode"], err = c.Decode(payload)
	require.NoError(t, err)
	out["DecodeNamed"], err = c.DecodeNamed(named)
	require.NoError(t, err)
	out["Copy"], err = c.Copy(&v, payload)
	require.NoError(t, err)
	out["Copy without a payload"], err = c.Copy(&v, "")
	require.NoError(t, err)
	return out
}

func assertRoundTrip[V any](t *testing.T, values ...V) {
	t.Helper()
	c := mustDefault[V](t)
	for _, v := range values {
		for method, actual := range roundTrips(t, c, v) {
			require.Equal(t, []V{v}, []V{actual}, method) // in a slice, so that nil and empty bytes differ
		}
	}
}
