package integration

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/levee-cache/levee/internal/testenv"
)

// A writeHistory accumulates the events that the writers report.
type writeHistory struct {
	mu sync.Mutex
	// allowedSequences holds each key's last accepted sequence number, or 0 if it has none,
	// followed by the later ones whose outcome is unknown.
	allowedSequences map[int64][]int64
	counts           [eventWrongRead + 1]int
}

func (h *writeHistory) recordEvent(e event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch h.counts[e.Kind]++; e.Kind {
	case eventStarted:
		if h.allowedSequences[e.Key] == nil {
			h.allowedSequences[e.Key] = []int64{0}
		}
		h.allowedSequences[e.Key] = append(h.allowedSequences[e.Key], e.Sequence)
	case eventAccepted:
		h.allowedSequences[e.Key] = []int64{e.Sequence}
	}
}

func (h *writeHistory) countEvents(kind int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[kind]
}

// A writerPool manages the writer processes.
type writerPool struct {
	t *testing.T
	*fixture
	writeHistory
	processCount int64
	writers      [3]struct {
		*os.Process
		kill func()
	}
}

// restartWriter kills the writer in slot, if there is one, and starts another.
func (p *writerPool) restartWriter(slot int) {
	w := &p.writers[slot]
	if w.kill != nil {
		w.kill()
	}
	p.processCount++
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %d %d", writerEnv, p.redis.Addr, p.postgres.URL, slot, p.processCount), "GORACE=halt_on_error=1")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	_, err := cmd.StdinPipe()
	require.NoError(p.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(p.t, err)
	require.NoError(p.t, cmd.Start())

	var eventReader sync.WaitGroup
	eventReader.Go(func() {
		events := bufio.NewReader(out)
		for e := (event{}); binary.Read(events, binary.LittleEndian, &e) == nil; {
			p.recordEvent(e)
		}
	})
	w.Process, w.kill = cmd.Process, sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		eventReader.Wait()
		assert.EqualError(p.t, cmd.Wait(), "signal: killed", "%s", &stderr)
	})
	p.t.Cleanup(w.kill)
}

// waitForWrites waits for a random number of accepted writes.
func (p *writerPool) waitForWrites() {
	targetCount := p.countEvents(eventAccepted) + 1000 + rand.N(6000)
	waitUntil(p.t, "writes", func() bool { return p.countEvents(eventAccepted) >= targetCount })
}

func (p *writerPool) restartRandomWriter() {
	p.waitForWrites()
	p.restartWriter(rand.N(len(p.writers)))
}

func (p *writerPool) crashPostgres() {
	p.postgres.Stop()
	p.restartRandomWriter()
	p.waitForWrites()
	p.postgres.Restart()
}

func (p *writerPool) crashRedis() {
	p.waitForWrites()
	p.redis.Restart()
}

// suspendDuringFlush suspends a process during a flush, until other processes have
// taken over its batch and written later changes. It then resumes the process, which
// writes its outdated batch.
func (p *writerPool) suspendDuringFlush() {
	w := p.writers[0]
	waitUntil(p.t, "the writers", func() bool { return p.countEvents(eventReady) == len(p.writers) })
	p.waitForWrites()
	require.NoError(p.t, w.Signal(syscall.SIGUSR1))
	waitUntil(p.t, "a flush to be suspended", func() bool { return p.countEvents(eventSuspending) > 0 })
	p.waitForWrites()

	// A later write to these rows would hide the effect of the late batch.
	for _, other := range p.writers[1:] {
		other.kill()
	}
	cache := p.openCache(p.t, p.db.write)
	drainQueue(p.t, cache)
	require.NoError(p.t, cache.Close(p.t.Context()))
	require.NoError(p.t, w.Signal(syscall.SIGCONT))
	waitUntil(p.t, "the late write", func() bool { return p.countEvents(eventLateWriteDone) > 0 })
}

// verifyRows kills every writer, drains the queue, and compares each row with the
// writeHistory.
func (p *writerPool) verifyRows() {
	t := p.t
	for _, w := range p.writers {
		w.kill()
	}
	p.redis.Restart()

	cache := p.openCache(t, p.db.write)
	drainQueue(t, cache)
	assert.Empty(t, listFailed(t, cache))
	require.NoError(t, cache.Close(t.Context()))
	assert.Zero(t, p.countEvents(eventWrongRead))

	rows, mismatchCount := p.db.readRows(t), 0
	for key, sequences := range p.allowedSequences {
		points, exists := rows[key]
		delete(rows, key)
		if exists && !slices.Contains(sequences, points) || !exists && !slices.ContainsFunc(sequences, isDelete) {
			if mismatchCount++; mismatchCount <= 10 {
				t.Errorf("key %#x: row exists = %v, sequence number = %d, expected one of %v", key, exists, points, sequences)
			}
		}
	}
	assert.Zero(t, mismatchCount)
	assert.Empty(t, rows, "rows that no writer reported")
}

func (p *writerPool) startWriters() {
	for slot := range p.writers {
		p.restartWriter(slot)
	}
}

func TestNoAcceptedWriteIsLost(t *testing.T) {
	testenv.SkipUnlessLong(t)
	p := &writerPool{t: t, fixture: newFixture(t), writeHistory: writeHistory{allowedSequences: map[int64][]int64{}}}
	p.startWriters()
	p.suspendDuringFlush()
	p.verifyRows()

	p.startWriters()
	for running := true; running; running = p.countEvents(eventAccepted) < 100_000 {
		faults := []func(){p.restartRandomWriter, p.restartRandomWriter, p.restartRandomWriter, p.restartRandomWriter, p.crashPostgres, p.crashRedis}
		rand.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		for _, injectFault := range faults {
			injectFault()
		}
	}
	p.waitForWrites()
	p.verifyRows()
	t.Logf("%d accepted writes and %d of unknown outcome, to %d keys, by %d processes",
		p.countEvents(eventAccepted), p.countEvents(eventStarted)-p.countEvents(eventAccepted), len(p.allowedSequences), p.processCount)
}
