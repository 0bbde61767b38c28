//go:build wasip1

package oarlock

// The host's calls, in the canonical ABI of wit/reconcile.wit.

import (
	"time"
	"unsafe"
)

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
	arena.Lock()
	defer arena.Unlock()
	var answer reply
	defer func() { arena.next = arena.kept }()
	growStack(0)
	send(unsafe.Pointer(&answer))
	if uint8(answer[0]) == 0 {
		value = read(&answer)
	} else {
		failure = &hostError{int(uint8(answer[1])), int(answer[1] >> 16), answer.span(2).text(), answer.span(4).text()}
	}
	return value, failure
}

func callForEffect(send func(unsafe.Pointer)) *hostError {
	_, failure := call(send, func(*reply) (none struct{}) { return none })
	return failure
}

func readText(r *reply) string { return r.span(1).text() }

// pinPairs returns a list<tuple<string, string>>.
func pinPairs(pairs [][2]string) (unsafe.Pointer, uint32) {
	var spans [][2]span
	for _, pair := range pairs {
		spans = append(spans, [2]span{pin(pair[0]), pin(pair[1])})
	}
	return unsafe.Pointer(unsafe.SliceData(spans)), uint32(len(spans))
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

// hostGet shows the object to read, which must not keep it or call the host. It returns whether there is one.
func hostGet(t target, options string, read func(text []byte)) (bool, *hostError) {
	send := func(answer unsafe.Pointer) { importGet(t.apiVersion, t.kind, 1, t.namespace, t.name, options, answer) }
	return call(send, func(r *reply) bool {
		exists := uint8(r[1]) == 1
		if exists {
			read(items[byte](r.span(2)))
		}
		return exists
	})
}

// hostList shows each object to read, like hostGet.
func hostList(t target, options string, read func(text []byte)) *hostError {
	send := func(answer unsafe.Pointer) { importList(t.apiVersion, t.kind, options, answer) }
	_, failure := call(send, func(r *reply) (none struct{}) {
		for _, object := range items[span](r.span(1)) {
			read(items[byte](object))
		}
		return none
	})
	return failure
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
	return call(send, readText)
}

func hostDelete(t target, options string) *hostError {
	send := func(answer unsafe.Pointer) {
		importDelete(t.apiVersion, t.kind, 1, t.namespace, t.name, options, answer)
	}
	return callForEffect(send)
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
	fields, count := pinPairs(headers)
	send := func(answer unsafe.Pointer) { importSendHTTP(method, url, fields, count, body, options, answer) }
	return call(send, func(r *reply) httpReply {
		response := httpReply{status: int(uint16(r[1])), body: r.span(4).text()}
		for _, header := range items[[2]span](r.span(2)) {
			response.headers = append(response.headers, [2]string{header[0].text(), header[1].text()})
		}
		return response
	})
}

//go:wasmimport oarlock:reconcile/discovery@0.1.0 discover
func importDiscover(apiVersion, kind string, answer unsafe.Pointer)

func hostDiscover(t target) (string, *hostError) {
	return call(func(answer unsafe.Pointer) { importDiscover(t.apiVersion, t.kind, answer) }, readText)
}

//go:wasmimport oarlock:reconcile/pods@0.1.0 log
func importPodLog(apiVersion, kind string, hasNamespace uint32, namespace, name, options string, answer unsafe.Pointer)

func hostPodLog(t target, options string) (string, *hostError) {
	return call(func(answer unsafe.Pointer) {
		importPodLog(t.apiVersion, t.kind, 1, t.namespace, t.name, options, answer)
	}, readText)
}

//go:wasmimport oarlock:reconcile/pods@0.1.0 exec
func importExec(apiVersion, kind string, hasNamespace uint32, namespace, name string, command unsafe.Pointer, count uint32, stdin, options string, answer unsafe.Pointer)

type commandOutput struct {
	code           int
	stdout, stderr string
}

func hostExec(t target, command []string, stdin, options string) (commandOutput, *hostError) {
	var words []span
	for _, word := range command {
		words = append(words, pin(validText(word)))
	}
	send := func(answer unsafe.Pointer) {
		importExec(t.apiVersion, t.kind, 1, t.namespace, t.name, unsafe.Pointer(unsafe.SliceData(words)), uint32(len(words)), stdin, options, answer)
	}
	return call(send, func(r *reply) commandOutput {
		return commandOutput{int(int32(r[1])), r.span(2).text(), r.span(4).text()}
	})
}

//go:wasmimport oarlock:reconcile/metrics@0.1.0 add-sample
func importAddSample(metric string, value float64, labels unsafe.Pointer, labelCount uint32, options string, answer unsafe.Pointer)

func hostAddSample(metric string, value float64, labels [][2]string) *hostError {
	pairs, count := pinPairs(labels)
	return callForEffect(func(answer unsafe.Pointer) { importAddSample(metric, value, pairs, count, "{}", answer) })
}

//go:wasmimport oarlock:reconcile/stash@0.1.0 get
func importStashGet(key string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/stash@0.1.0 set
func importStashSet(key, value string, lifetime uint64, options string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/stash@0.1.0 delete
func hostStashDelete(key string)

// hostStashGet returns "" if there is no value.
func hostStashGet(key string) (value string) {
	callForEffect(func(answer unsafe.Pointer) {
		importStashGet(key, answer)
		// An option has its value in the case in which a result has its error.
		if r := (*reply)(answer); uint8(r[0]) == 1 {
			value, r[0] = readText(r), 0
		}
	})
	return value
}

func hostStashSet(key, value string, lifetime time.Duration) *hostError {
	return callForEffect(func(answer unsafe.Pointer) { importStashSet(key, value, uint64(lifetime.Milliseconds()), "{}", answer) })
}

//go:wasmimport oarlock:reconcile/tcp@0.1.0 resolve
func importResolve(name string, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/tcp@0.1.0 connect
func importConnect(address string, timeout uint32, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/tcp@0.1.0 send
func importSend(connection uint32, bytes unsafe.Pointer, length, wait uint32, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/tcp@0.1.0 receive
func importReceive(connection, wait uint32, answer unsafe.Pointer)

//go:wasmimport oarlock:reconcile/tcp@0.1.0 close
func hostClose(connection uint32, onlySending bool)

func hostResolve(name string) ([]string, *hostError) {
	return call(func(answer unsafe.Pointer) { importResolve(name, answer) }, func(r *reply) (addresses []string) {
		for _, address := range items[span](r.span(1)) {
			addresses = append(addresses, address.text())
		}
		return addresses
	})
}

func hostConnect(address string, timeout time.Duration) (uint32, *hostError) {
	send := func(answer unsafe.Pointer) { importConnect(address, uint32(timeout.Milliseconds()), answer) }
	return call(send, func(r *reply) uint32 { return r[1] })
}

// No other goroutine runs while the host waits.
const waitMillis = 1

func hostSend(connection uint32, bytes []byte) (bool, *hostError) {
	send := func(answer unsafe.Pointer) {
		importSend(connection, unsafe.Pointer(unsafe.SliceData(bytes)), uint32(len(bytes)), waitMillis, answer)
	}
	return call(send, func(r *reply) bool { return uint8(r[1]) == 1 })
}

// hostReceive returns nil if the wait has run out.
func hostReceive(connection uint32) (*string, *hostError) {
	return call(func(answer unsafe.Pointer) { importReceive(connection, waitMillis, answer) }, func(r *reply) *string {
		if uint8(r[1]) == 0 {
			return nil
		}
		return new(r.span(2).text())
	})
}
