package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/errgroup"
)

const (
	// batchSize is both the capacity of the event channel and the maximum size of an applied batch.
	batchSize = 4096
	// confirmInterval is the interval at which the leader reports its position, which
	// also serves as its heartbeat.
	confirmInterval = 100 * time.Millisecond
)

var (
	errPublicationGap    = errors.New("the publication was missing for part of the stream")
	errLeadershipYielded = errors.New("another instance has a table or a cache that this one lacks")
)

// A stream is one period of leadership. It has three goroutines: receiveEvents
// converts messages to events, applyEvents invalidates them, and confirmPositions
// reports the applied position to the server.
type stream struct {
	follower *Follower
	targets  []*target
	conn     *pgconn.PgConn
	catalog  *catalog // used by applyEvents
	events   chan event
	applied  atomic.Uint64 // every change before this position has been applied to Redis

	stop context.CancelFunc
	done chan struct{}
	err  error // set before done is closed
}

// startStream acquires the slot. c is the connection that holds this instance's registrations.
func (f *Follower) startStream(ctx context.Context, c *catalog, targets []*target) (*stream, error) {
	s := &stream{follower: f, targets: targets, events: make(chan event, batchSize), done: make(chan struct{})}
	if err := s.open(ctx); err != nil {
		return nil, err
	}
	// Check again: an instance that started before the slot was acquired had no leader to disconnect.
	if p, err := c.readPublication(ctx, targets); err != nil || p.requiredByOtherInstance {
		s.disconnect()
		return nil, cmp.Or(err, errLeadershipYielded)
	}
	f.leading.Store(true)
	f.log.Info("levee: follower acquired leadership")

	ctx, s.stop = context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.receiveEvents(ctx) })
	group.Go(func() error { return s.applyEvents(ctx) })
	group.Go(func() error { return s.confirmPositions(ctx) })
	group.Go(func() error {
		<-ctx.Done()
		return s.conn.Conn().SetDeadline(time.Now())
	})
	go func() {
		defer close(s.done)
		s.err = group.Wait()
		f.leading.Store(false)
		// If this fails, the next leader repeats a few invalidations.
		_ = s.conn.Conn().SetDeadline(time.Now().Add(time.Second))
		_ = s.sendPosition(ctx)
		s.disconnect()
	}()
	return s, nil
}

func (s *stream) open(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	db := s.follower.db
	s.catalog, err = db.connect(ctx)
	if err != nil {
		return err
	}
	s.conn, err = db.connectForReplication(ctx)
	if err != nil {
		s.catalog.close()
		return err
	}
	options := pglogrepl.StartReplicationOptions{PluginArgs: []string{"proto_version '1'", "publication_names '" + db.name + "'"}}
	err = pglogrepl.StartReplication(ctx, s.conn, db.name, 0, options) // 0 is the slot's own position
	if err != nil {
		s.disconnect()
	}
	return err
}

func (s *stream) disconnect() {
	disconnect(s.conn)
	s.catalog.close()
}

// close stops the stream and waits for it to finish. s may be nil.
func (s *stream) close() {
	if s != nil {
		s.stop()
		<-s.done
	}
}

// doneChannel returns a channel that is closed when the stream ends. s may be nil.
func (s *stream) doneChannel() <-chan struct{} {
	if s == nil {
		return nil
	}
	return s.done
}

// matchesTargets reports whether the stream was started for the same tables and
// relations as targets.
func (s *stream) matchesTargets(targets []*target) bool {
	return slices.EqualFunc(s.targets, targets, func(a, b *target) bool {
		return a.Table == b.Table && reflect.DeepEqual(a.relations, b.relations)
	})
}

// receiveEvents reads from the connection's frontend directly, because PgConn's
// methods do not allow a read concurrent with the writes of confirmPositions.
func (s *stream) receiveEvents(ctx context.Context) error {
	d := newDecoder(s.targets)
	for {
		message, err := s.conn.Frontend().Receive()
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			events, err := d.decode(message.Data)
			if err != nil {
				return err
			}
			for _, e := range events {
				select {
				case s.events <- e:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		case *pgproto3.ErrorResponse:
			err := pgconn.ErrorResponseToPgError(message)
			if err.Code == undefinedObject {
				return fmt.Errorf("%w: %w", errPublicationGap, err)
			}
			return err
		case *pgproto3.NoticeResponse:
			if message.Code == notInPrerequisiteState { // PostgreSQL 18 reports this as a warning
				return fmt.Errorf("%w: %s", errPublicationGap, message.Message)
			}
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return errors.New("the server ended the stream")
		}
	}
}

func (s *stream) confirmPositions(ctx context.Context) error {
	for {
		if err := sleep(ctx, confirmInterval); err != nil {
			return err
		}
		if err := s.sendPosition(ctx); err != nil {
			return err
		}
	}
}

// sendPosition sends zero until the first position is applied. The server ignores zero.
func (s *stream) sendPosition(ctx context.Context) error {
	return pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{WALWritePosition: pglogrepl.LSN(s.applied.Load())})
}
