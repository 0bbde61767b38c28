//go:build wasip1

package oarlock

// The memory in which the host puts arguments and answers. It is not on Go's heap, because allocating there may read
// the clock, and the host allows no call while it asks for memory.

import (
	"sync"
	"time"
	"unsafe"
)

const (
	pageSize  = 1 << 16
	chunkSize = 4 << 20
)

type chunk struct {
	start unsafe.Pointer
	size  uintptr
}

type position struct {
	chunk int
	used  uintptr
}

var arena struct {
	first  [1 << 20]byte
	chunks [1024]chunk
	next   position
	// What lies before this lasts for the whole call of the export.
	kept position
	// It is held from a call of the host until its answer has been read.
	sync.Mutex
}

//go:wasmexport cabi_realloc
//go:nosplit
func realloc(old unsafe.Pointer, oldSize, align, size uint32) unsafe.Pointer {
	arena.chunks[0] = chunk{unsafe.Pointer(&arena.first), uintptr(len(arena.first))}
	for ; ; arena.next = (position{chunk: arena.next.chunk + 1}) {
		c := &arena.chunks[arena.next.chunk]
		if c.size == 0 {
			c.size = max(chunkSize, (uintptr(size)+pageSize)&^(pageSize-1))
			if c.start = growMemory(c.size); c.start == nil {
				panic("out of memory")
			}
		}
		base := uintptr(c.start)
		offset := (base+arena.next.used+uintptr(align)-1)&^(uintptr(align)-1) - base
		if offset+uintptr(size) < c.size {
			arena.next.used = offset + uintptr(size)
			block := unsafe.Add(c.start, offset)
			copy(unsafe.Slice((*byte)(block), size), unsafe.Slice((*byte)(old), oldSize))
			return block
		}
	}
}

// keepArena keeps an export's arguments, and what the WASI adapter takes at its first use.
func keepArena() {
	_ = time.Now()
	arena.kept = arena.next
}

// growStack makes room for realloc, which runs on the stack of whoever calls the host.
//
//go:noinline
func growStack(place uint8) byte {
	var room [1024]byte
	return room[place]
}

// A span is a string or a list: its address, and the number of its items.
type span [2]uint32

func spanOf(text string) span {
	return span{uint32(uintptr(unsafe.Pointer(unsafe.StringData(text)))), uint32(len(text))}
}

func (s span) address() unsafe.Pointer {
	return unsafe.Add(nil, s[0])
}

// text returns a copy.
func (s span) text() string {
	return string(items[byte](s))
}

func items[T any](s span) []T {
	return unsafe.Slice((*T)(s.address()), s[1])
}

// A span hides its text from the collector. Texts that are kept here stay on the heap, where they don't move.
var pinned []string

func pin(text string) span {
	pinned = append(pinned, text)
	return spanOf(text)
}
