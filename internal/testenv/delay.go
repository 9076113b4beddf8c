package testenv

import (
	"io"
	"net"
	"time"
)

// StartLatencyProxy forwards connections of any protocol to addr until the test ends, adding d
// to each round trip. It returns the address at which it listens.
func StartLatencyProxy(t TB, addr string, d time.Duration) string {
	t.Helper()
	listener, err := net.Listen("tcp", LoopbackAddr(0))
	Must(t, "listen", err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forwardWithDelay(client, addr, d)
		}
	}()
	return listener.Addr().String()
}

// forwardWithDelay returns when either side disconnects.
func forwardWithDelay(client net.Conn, addr string, d time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	replies := make(chan packet, queueLength)
	go func() {
		defer close(replies)
		buffer := make([]byte, readSize)
		for n, err := server.Read(buffer); err == nil; n, err = server.Read(buffer) {
			replies <- packet{data: append([]byte(nil), buffer[:n]...), sendAt: time.Now().Add(d)}
		}
	}()
	var timer preciseTimer
	defer timer.close()
	for p := range replies {
		if remaining := time.Until(p.sendAt); remaining > 0 && timer.sleep(remaining) != nil {
			_ = server.Close()
		}
		_, _ = client.Write(p.data) // io.Copy detects a disconnected client
	}
}
