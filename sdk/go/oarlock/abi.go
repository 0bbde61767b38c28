//go:build wasip1

package oarlock

// The canonical ABI of wit/reconcile.wit: the host's calls, and the memory in which it answers.

import (
	"sync"
	"unsafe"
)

// The host puts arguments and answers here. It is not on Go's heap, because allocating there reads the clock, and the
// host allows no call while it asks for memory.
var (
	arena     [16 << 20]byte
	arenaUsed uintptr
	// The WASI adapter took the start of the arena before any package was initialised, and keeps it.
	arenaKept uintptr
	// It is held from a call until its answer has been copied.
	arenaLock sync.Mutex
)

func init() {
	arenaKept = arenaUsed
}

//go:wasmexport cabi_realloc
//go:nosplit
func realloc(old unsafe.Pointer, oldSize, align, size uint32) unsafe.Pointer {
	base := uintptr(unsafe.Pointer(&arena))
	start := (base+arenaUsed+uintptr(align)-1)&^(uintptr(align)-1) - base
	if start+uintptr(size) >= uintptr(len(arena)) {
		panic("an answer of the host is over 16 MiB; narrow the list with a namespace or a label selector")
	}
	arenaUsed = start + uintptr(size)
	copy(arena[start:arenaUsed], unsafe.Slice((*byte)(old), oldSize))
	return unsafe.Pointer(&arena[start])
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
	return string(unsafe.Slice((*byte)(s.address()), s[1]))
}

func items[T any](s span) []T {
	return unsafe.Slice((*T)(s.address()), s[1])
}

// The cases of the enum `reason`.
const (
	notFound = iota
	alreadyExists
	conflict
	fieldConflict
	notOwned
	forbidden
	invalid
	notServed
	unavailable
)

type hostError struct {
	reason           int
	code             int
	message, details string
}

func (e *hostError) Error() string { return e.message }

// A reply holds a `result`: a word for its case, and then its value.
type reply [6]uint32

func (r *reply) span(word int) span { return span{r[word], r[word+1]} }

// call makes one call, and lets read copy its answer.
func call[T any](send func(unsafe.Pointer), read func(*reply) T) (value T, failure *hostError) {
	arenaLock.Lock()
	defer arenaLock.Unlock()
	var answer reply
	send(unsafe.Pointer(&answer))
	if uint8(answer[0]) == 0 {
		value = read(&answer)
	} else {
		failure = &hostError{int(uint8(answer[1])), int(answer[1] >> 16), answer.span(2).text(), answer.span(4).text()}
	}
	arenaUsed = arenaKept
	return value, failure
}

// A target is one object. Its namespace is always given, and is empty for a cluster-scoped kind.
type target struct{ apiVersion, kind, namespace, name string }

//go:wasmimport oarlock:reconcile/cluster@0.1.0 get
func importGet(apiVersion, kind string, hasNamespace uint32, namespace, name, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/cluster@0.1.0 list
func importList(apiVersion, kind, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/cluster@0.1.0 create
func importCreate(apiVersion, kind string, hasNamespace uint32, namespace, name, body, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/cluster@0.1.0 update
func importUpdate(apiVersion, kind string, hasNamespace uint32, namespace, name, body, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/cluster@0.1.0 apply
func importApply(apiVersion, kind string, hasNamespace uint32, namespace, name, body, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/cluster@0.1.0 patch
func importPatch(apiVersion, kind string, hasNamespace uint32, namespace, name string, how uint32, body, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/cluster@0.1.0 delete
func importDelete(apiVersion, kind string, hasNamespace uint32, namespace, name, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/report@0.1.0 log
func hostLog(level uint32, message string)

//go:wasmimport oarlock:reconcile/report@0.1.0 event
func importEvent(arguments unsafe.Pointer)

//go:wasmimport oarlock:reconcile/network@0.1.0 send-http
func importSendHTTP(method, url string, headers unsafe.Pointer, headerCount uint32, body, options string, answer unsafe.Pointer)

// hostGet returns "" if there is no such object.
func hostGet(t target, options string) (string, *hostError) {
	send := func(answer unsafe.Pointer) { importGet(t.apiVersion, t.kind, 1, t.namespace, t.name, options, answer) }
	return call(send, func(r *reply) string {
		if uint8(r[1]) == 0 {
			return ""
		}
		return r.span(2).text()
	})
}

func hostList(t target, options string) ([]string, *hostError) {
	send := func(answer unsafe.Pointer) { importList(t.apiVersion, t.kind, options, answer) }
	return call(send, func(r *reply) (objects []string) {
		for _, object := range items[span](r.span(1)) {
			objects = append(objects, object.text())
		}
		return objects
	})
}

// The first three are the cases of the enum `patch-type`.
type writeMethod uint32

const (
	mergePatch writeMethod = iota
	strategicPatch
	jsonPatch
	apply
	create
	update
)

func hostWrite(how writeMethod, t target, body, options string) (string, *hostError) {
	send := func(answer unsafe.Pointer) {
		switch how {
		case create:
			importCreate(t.apiVersion, t.kind, 1, t.namespace, t.name, body, options, answer)
		case update:
			importUpdate(t.apiVersion, t.kind, 1, t.namespace, t.name, body, options, answer)
		case apply:
			importApply(t.apiVersion, t.kind, 1, t.namespace, t.name, body, options, answer)
		default:
			importPatch(t.apiVersion, t.kind, 1, t.namespace, t.name, uint32(how), body, options, answer)
		}
	}
	return call(send, func(r *reply) string { return r.span(1).text() })
}

func hostDelete(t target, options string) *hostError {
	send := func(answer unsafe.Pointer) {
		importDelete(t.apiVersion, t.kind, 1, t.namespace, t.name, options, answer)
	}
	_, failure := call(send, func(*reply) struct{} { return struct{}{} })
	return failure
}

// A span hides its text from the collector. Texts that are kept here stay on the heap, where they don't move.
var pinned []string

func pin(text string) span {
	pinned = append(pinned, text)
	return spanOf(text)
}

func hostEvent(severity uint32, reason, note string, t target) {
	// More than 16 words of arguments are passed in memory.
	arguments := struct {
		severity                 uint32
		reason, note             span
		hasTarget                uint32
		apiVersion, kind         span
		hasNamespace             uint32
		namespace, name, options span
	}{severity, pin(reason), pin(note), 1, pin(t.apiVersion), pin(t.kind), 1, pin(t.namespace), pin(t.name), pin("{}")}
	importEvent(unsafe.Pointer(&arguments))
}

type httpReply struct {
	status  int
	headers [][2]string
	body    string
}

func hostSendHTTP(method, url string, headers [][2]string, body, options string) (httpReply, *hostError) {
	var fields [][2]span
	for _, header := range headers {
		fields = append(fields, [2]span{pin(header[0]), pin(header[1])})
	}
	send := func(answer unsafe.Pointer) {
		importSendHTTP(method, url, unsafe.Pointer(unsafe.SliceData(fields)), uint32(len(fields)), body, options, answer)
	}
	return call(send, func(r *reply) httpReply {
		response := httpReply{status: int(uint16(r[1])), body: r.span(4).text()}
		for _, header := range items[[2]span](r.span(2)) {
			response.headers = append(response.headers, [2]string{header[0].text(), header[1].text()})
		}
		return response
	})
}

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

// argument copies an export's argument. The next call of the host overwrites all of them.
func argument(address, length uint32) []byte {
	text := span{address, length}.text()
	arenaUsed = arenaKept
	return []byte(text)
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

//go:wasmexport oarlock:reconcile/controllers@0.1.0#describe
func exportDescribe(address, length uint32) unsafe.Pointer {
	return result(describe(argument(address, length)))
}

//go:wasmexport oarlock:reconcile/webhooks@0.1.0#review
func exportReview(address, length, objectsAddress, objectsLength uint32) unsafe.Pointer {
	return result(review(argument(address, length), argument(objectsAddress, objectsLength)))
}

//go:wasmexport oarlock:reconcile/events@0.1.0#map-events
func exportMapEvents(address, length uint32) unsafe.Pointer {
	return result(mapEvents(argument(address, length)))
}

//go:wasmexport oarlock:reconcile/controllers@0.1.0#reconcile
func exportReconcile(address, length, _, _, _ uint32) unsafe.Pointer {
	ended := runReconcile(argument(address, length))
	message := pin(validText(ended.message))
	*words() = [4]uint32{ended.kind, 0, message[0], message[1]}
	if ended.kind == again {
		returned[1] = ended.millis
	}
	return unsafe.Pointer(&returned)
}
