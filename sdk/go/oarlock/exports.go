//go:build wasip1

package oarlock

// What the host calls, in the canonical ABI of wit/reconcile.wit.

import "unsafe"

// The cases of the variant `outcome`.
const (
	done = iota
	again
	retry
	stalled
)

type outcome struct {
	kind    uint32
	millis  uint64
	message string
}

// What an export returns lies here. Its type aligns it for a 64-bit number.
var returned [2]uint64

func words() *[4]uint32 { return (*[4]uint32)(unsafe.Pointer(&returned)) }

func argument(address, length uint32) []byte {
	return items[byte](span{address, length})
}

func result(value any, err error) unsafe.Pointer {
	failed, text := uint32(0), span{}
	if err == nil {
		text = pin(encode(value))
	} else {
		failed, text = 1, pin(validText(err.Error()))
	}
	*words() = [4]uint32{failed, text[0], text[1]}
	return unsafe.Pointer(&returned)
}

// resume begins a call in a copy of the snapshot.
func resume() {
	keepArena()
	reseedRuntime()
	reseedRand()
	reseedRandV2()
	stage = resumed
}

//go:wasmexport oarlock:reconcile/controllers@0.1.0#describe
func exportDescribe(address, length uint32) unsafe.Pointer {
	keepArena()
	return result(describe(argument(address, length)))
}

//go:wasmexport oarlock:reconcile/snapshots@0.1.0#prepare
func exportPrepare(address, length uint32, memoryLimit uint64) unsafe.Pointer {
	keepArena()
	answer := result(nil, prepare(argument(address, length), memoryLimit))
	// The next instance has an adapter of its own.
	arena.next = position{}
	return answer
}

//go:wasmexport oarlock:reconcile/webhooks@0.1.0#review
func exportReview(address, length, objectsAddress, objectsLength uint32) unsafe.Pointer {
	resume()
	defer running.reportLosses()
	return result(running.review(argument(address, length), argument(objectsAddress, objectsLength)))
}

//go:wasmexport oarlock:reconcile/events@0.1.0#map-events
func exportMapEvents(address, length uint32) unsafe.Pointer {
	resume()
	defer running.reportLosses()
	return result(running.mapEvents(argument(address, length)))
}

//go:wasmexport oarlock:reconcile/controllers@0.1.0#reconcile
func exportReconcile(address, length, _, _, _ uint32) unsafe.Pointer {
	resume()
	stage = reconciling
	defer running.reportLosses()
	ended := running.reconcile(argument(address, length))
	message := pin(validText(ended.message))
	*words() = [4]uint32{ended.kind, 0, message[0], message[1]}
	if ended.kind == again {
		returned[1] = ended.millis
	}
	return unsafe.Pointer(&returned)
}

// Linters can't tell that the host calls these.
var _ = []any{realloc, exportDescribe, exportPrepare, exportReview, exportMapEvents, exportReconcile}
