package testenv

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// Host is the only address that servers listen on.
const Host = "127.0.0.1"

// BusOffset is the offset of a Redis Cluster node's bus port from its client port.
const BusOffset = 10000

// firstPort keeps ports and bus ports below the ephemeral range, so that no outgoing
// connection takes one while its server is down.
const firstPort = 10000

// ReservePort reserves a free TCP port, and the one BusOffset above it, until the test
// ends. The reservation is a UDP socket of the same number: it excludes other
// test binaries, persists across server restarts and is released at process exit.
func ReservePort(t TB) int {
	t.Helper()
	var port int
	WaitUntil(t, "a free port", func() error {
		port = firstPort + rand.IntN(BusOffset)
		reservation, err := net.ListenPacket("udp4", LoopbackAddr(port))
		if err != nil {
			return err
		}
		if err := errors.Join(tryBind(port), tryBind(port+BusOffset)); err != nil {
			return errors.Join(err, reservation.Close())
		}
		t.Cleanup(func() { _ = reservation.Close() })
		return nil
	})
	return port
}

// LoopbackAddr returns the loopback address with the given port.
func LoopbackAddr(port int) string {
	return net.JoinHostPort(Host, strconv.Itoa(port))
}

// tryBind checks that nothing listens on port. It does not listen itself, since
// a child forked meanwhile would keep the port busy until its exec.
func tryBind(port int) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	syscall.CloseOnExec(fd)
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte(net.ParseIP(Host).To4())}),
		syscall.Close(fd),
	)
}
