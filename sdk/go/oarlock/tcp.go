//go:build wasip1

package oarlock

// The package net's dialer and resolver, over the host's calls.

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"time"
)

func resolve(host string) ([]string, error) {
	addresses, failure := hostResolve(validText(host))
	if failure != nil {
		return nil, &net.DNSError{Err: failure.message, Name: host, IsNotFound: failure.reason == notFound}
	}
	return addresses, nil
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := connect(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return c, nil
}

func connect(ctx context.Context, network, address string) (*connection, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	} else if !strings.HasPrefix(network, "tcp") {
		return nil, errors.New("a module has only TCP")
	} else if host == apiHost {
		return nil, errors.New("a module can't stream from the API server, as attach and port-forward do")
	}
	port, err := net.LookupPort(network, service)
	if err != nil {
		return nil, err
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, host)
	for _, ip := range addresses {
		timeout := time.Hour
		if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
			timeout = min(timeout, max(time.Until(deadline), 0))
		}
		remote := netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port))
		number, failure := hostConnect(remote.String(), timeout)
		if failure == nil {
			return &connection{number: number, remote: net.TCPAddrFromAddrPort(remote)}, nil
		} else if err = failure; ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return nil, err
}

type connection struct {
	number                      uint32
	remote                      *net.TCPAddr
	unread                      string
	readDeadline, writeDeadline time.Time
	isAtEnd, isClosed           bool
}

// await repeats a call of the host until it succeeds, and lets other goroutines run in between.
func (c *connection) await(op string, deadline *time.Time, try func() (bool, *hostError)) error {
	for ; ; runtime.Gosched() {
		var err error
		if c.isClosed {
			err = net.ErrClosed
		} else if !deadline.IsZero() && time.Until(*deadline) <= 0 {
			err = os.ErrDeadlineExceeded
		} else if isDone, failure := try(); failure != nil {
			err = failure
		} else if isDone {
			return nil
		}
		if err != nil {
			return &net.OpError{Op: op, Net: "tcp", Addr: c.remote, Err: err}
		}
	}
}

func (c *connection) Read(buffer []byte) (int, error) {
	err := c.await("read", &c.readDeadline, func() (bool, *hostError) {
		if c.unread != "" || c.isAtEnd || len(buffer) == 0 {
			return true, nil
		}
		bytes, failure := hostReceive(c.number)
		if bytes != nil {
			c.unread, c.isAtEnd = *bytes, *bytes == ""
		}
		return bytes != nil, failure
	})
	if err != nil {
		return 0, err
	} else if c.isAtEnd {
		return 0, io.EOF
	}
	count := copy(buffer, c.unread)
	c.unread = c.unread[count:]
	return count, nil
}

func (c *connection) Write(bytes []byte) (count int, err error) {
	// The last piece is empty, and waits for the others.
	for {
		piece := bytes[count:min(count+64<<10, len(bytes))]
		err = c.await("write", &c.writeDeadline, func() (bool, *hostError) { return hostSend(c.number, piece) })
		if err != nil || len(piece) == 0 {
			return count, err
		}
		count += len(piece)
	}
}

func (c *connection) Close() error {
	if c.isClosed {
		return net.ErrClosed
	}
	c.isClosed = true
	hostClose(c.number, false)
	return nil
}

func (c *connection) CloseWrite() error {
	hostClose(c.number, true)
	return nil
}

func (c *connection) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (c *connection) RemoteAddr() net.Addr { return c.remote }

func (c *connection) SetDeadline(deadline time.Time) error {
	c.readDeadline, c.writeDeadline = deadline, deadline
	return nil
}

func (c *connection) SetReadDeadline(deadline time.Time) error {
	c.readDeadline = deadline
	return nil
}

func (c *connection) SetWriteDeadline(deadline time.Time) error {
	c.writeDeadline = deadline
	return nil
}
