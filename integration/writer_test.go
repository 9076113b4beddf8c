package integration

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/levee-cache/levee"
)

// This file is the program of a writer process, which re-executes the test binary.

const (
	writerEnv   = "LEVEE_TEST_WRITER"
	workerCount = 64
	// A worker's hot keys are shared with its predecessors in killed processes. Its other
	// keys are written once, so that no later write can hide their loss.
	hotKeyCount = 8
)

// An event is what a writer reports, in one atomic write to a pipe.
type event struct{ Kind, Key, Sequence int64 }

const (
	eventReady         = iota
	eventStarted       // a change is about to be made
	eventAccepted      // the change returned without an error
	eventSuspending    // the flusher has a batch, and suspends the process
	eventLateWriteDone // that batch has now been sent to the database
	eventWrongRead     // a read after an accepted change returned something else
)

func (e event) report() {
	if err := binary.Write(os.Stdout, binary.LittleEndian, e); err != nil {
		log.Fatal(err)
	}
}

// isDelete reports whether the change with this sequence number is a deletion. Other
// changes save their sequence number.
func isDelete(sequence int64) bool { return sequence%7 == 0 }

func TestMain(m *testing.M) {
	if spec := os.Getenv(writerEnv); spec != "" {
		log.Fatal(runWriter(spec))
	}
	os.Exit(m.Run())
}

func runWriter(spec string) error {
	var redisAddr, postgresURL string
	var slot, generation int64
	if _, err := fmt.Sscan(spec, &redisAddr, &postgresURL, &slot, &generation); err != nil {
		return err
	}
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, postgresURL)
	if err != nil {
		return err
	}
	suspend := make(chan os.Signal, 1)
	signal.Notify(suspend, syscall.SIGUSR1)
	db := table{pool}
	cache, err := newCache(redis.NewClient(&redis.Options{Addr: redisAddr}), db, func(ctx context.Context, changes []change) error {
		select {
		case <-suspend:
			return writeAfterSuspend(db, changes)
		default:
			return db.write(ctx, changes)
		}
	}, levee.WriteBehindConfig{})
	if err != nil {
		return err
	}
	event{Kind: eventReady}.report()
	for worker := range int64(workerCount) {
		go runWriteLoop(cache, slot*workerCount+worker, generation)
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // returns when the test process exits
	return io.EOF
}

// writeAfterSuspend simulates the worst-case pause, which is after the last check of
// the context.
func writeAfterSuspend(db table, changes []change) error {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	event{Kind: eventSuspending}.report()
	if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
		return err
	}
	<-resumed
	for db.write(context.Background(), changes) != nil { // the connection may be broken
		time.Sleep(10 * time.Millisecond)
	}
	event{Kind: eventLateWriteDone}.report()
	return nil
}

// runWriteLoop continuously changes keys that only workerID writes.
func runWriteLoop(cache *levee.Cache[int64, int64], workerID, generation int64) {
	ctx := context.Background()
	for sequence := generation << 24; ; sequence++ {
		key := workerID<<40 | sequence
		if rand.N(2) == 0 {
			key = workerID<<40 | rand.Int64N(hotKeyCount)
		}
		event{eventStarted, key, sequence}.report()
		var err error
		if isDelete(sequence) {
			err = cache.Destroy(ctx, key)
		} else {
			_, err = cache.Save(ctx, key, sequence)
		}
		if err != nil {
			time.Sleep(200 * time.Millisecond)
			continue
		}
		event{eventAccepted, key, sequence}.report()
		if rand.N(20) == 0 {
			if actual, err := cache.Get(levee.Bypass(ctx), key); err == nil && actual != sequence || errors.Is(err, levee.ErrNotFound) && !isDelete(sequence) {
				event{eventWrongRead, key, sequence}.report()
			}
		}
	}
}
