package postgres

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func scanRow[R any](t *testing.T, columns []column, texts ...string) R {
	t.Helper()
	s, err := newScanner[R](columns)
	require.NoError(t, err)
	var r row
	for _, text := range texts {
		r = append(r, []byte(text))
	}
	values, err := s.scan([]row{r})
	require.NoError(t, err)
	return values[0]
}

type level int

func (l *level) UnmarshalText(text []byte) error {
	*l = level(len(text))
	return nil
}

func TestScanning(t *testing.T) {
	singleColumn := func(oid uint32) []column { return []column{{Name: "id", Type: oid}} }
	type name string
	type uuid [16]byte
	const text = "01000000-0000-0000-0000-0000000000ff"
	assert.Equal(t, name("-5"), scanRow[name](t, singleColumn(pgtype.Int8OID), "-5"))
	assert.EqualValues(t, int64(math.MinInt64), scanRow[int64](t, singleColumn(pgtype.Int8OID), "-9223372036854775808"))
	assert.EqualValues(t, 12, scanRow[int](t, singleColumn(pgtype.NumericOID), "12"))
	assert.Equal(t, text, scanRow[string](t, singleColumn(pgtype.UUIDOID), text))
	assert.Equal(t, uuid{0: 1, 15: 255}, scanRow[uuid](t, singleColumn(pgtype.UUIDOID), text))
	assert.Equal(t, "\x00\xff", string(scanRow[[]byte](t, singleColumn(pgtype.ByteaOID), `\x00ff`)))
	assert.Equal(t, level(4), scanRow[level](t, singleColumn(pgtype.TextOID), "high"))
	assert.Equal(t, level(7), scanRow[level](t, singleColumn(pgtype.Int4OID), "7"))
	assert.Equal(t, netip.MustParseAddr("127.0.0.1"), scanRow[netip.Addr](t, singleColumn(pgtype.InetOID), "127.0.0.1"))
	assert.Equal(t, time.Date(2024, 2, 3, 0, 0, 0, 0, time.UTC), scanRow[time.Time](t, singleColumn(pgtype.DateOID), "2024-02-03"))
	assert.Equal(t, struct{ N int }{3}, scanRow[struct{ N int }](t, singleColumn(pgtype.Int4OID), "3"))

	pair := []column{{Name: "user_id", Type: pgtype.Int4OID}, {Name: "org_id", Type: pgtype.Int4OID}}
	assert.Equal(t, [2]int16{1, 2}, scanRow[[2]int16](t, pair, "1", "2"))
	assert.Equal(t, struct{ A, B int }{1, 2}, scanRow[struct{ A, B int }](t, pair, "1", "2"))
	assert.Equal(t, struct{ OrgID, UserID int }{2, 1}, scanRow[struct{ OrgID, UserID int }](t, pair, "1", "2"))
	assert.Equal(t, struct{ Org, User int }{2, 1}, scanRow[struct{ Org, User int }](t, pair, "1", "2"))
}

func TestSnapshotAcrossWraparound(t *testing.T) {
	s := snapshot{Next: 5, Running: []uint32{math.MaxUint32 - 1}}
	for xid, expected := range map[uint32]bool{math.MaxUint32 - 1: false, math.MaxUint32: true, 4: true, 5: false, 6: false} {
		assert.Equal(t, expected, s.isVisible(xid), xid)
	}
}

func TestInvisibleCommitDefersOnlyItsEventsAndPosition(t *testing.T) {
	ready, deferred, position := partitionEvents(
		[]event{{xid: 1}, {position: 10}, {xid: 2}, {position: 20}, {xid: 3}, {position: 30}},
		snapshot{Next: 4, Running: []uint32{2}})
	assert.Equal(t, []event{{xid: 1}, {xid: 3}}, ready)
	assert.Equal(t, []event{{xid: 2}, {position: 30}}, deferred)
	assert.EqualValues(t, 10, position)
}

func TestLag(t *testing.T) {
	var m lagMeter
	now := time.Now()
	poll := func(confirmed, end uint64) time.Duration {
		now = now.Add(time.Second)
		m.recordPoll(slotState{Exists: true, Confirmed: confirmed, WALEnd: end}, now)
		_, _, lag := m.read(now)
		return lag
	}
	assert.Zero(t, poll(10, 10))
	assert.Zero(t, poll(10, 20))
	assert.Equal(t, time.Second, poll(10, 30))
	assert.Equal(t, time.Second, poll(20, 40))
	for i := range uint64(2 * maxSamples) {
		poll(20, 50+i)
	}
	assert.Len(t, m.unconfirmed, maxSamples)
	assert.Zero(t, poll(9999, 9999))
	_, _, lag := m.read(now.Add(time.Minute))
	assert.Equal(t, time.Minute-2*pollInterval, lag, "lag must grow when polls are overdue")
}
