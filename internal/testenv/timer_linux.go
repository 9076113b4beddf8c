package testenv

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

// preciseTimer sleeps on a timerfd. On Linux, time.Sleep in an idle process rounds up to a
// millisecond, which could double the latency that a benchmark configures.
type preciseTimer struct {
	fd   uintptr
	file *os.File // nil until the first sleep
}

func (a *preciseTimer) sleep(d time.Duration) error {
	if a.file == nil {
		const monotonic = 1
		fd, _, errno := syscall.RawSyscall(syscall.SYS_TIMERFD_CREATE, monotonic, syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if errno != 0 {
			return errno
		}
		a.fd, a.file = fd, os.NewFile(fd, "timerfd")
	}
	spec := struct{ interval, value syscall.Timespec }{value: syscall.NsecToTimespec(int64(d))}
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_TIMERFD_SETTIME, a.fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 {
		return errno
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a *preciseTimer) close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}
