//go:build wasip1

package oarlock

// Finds what a call leaves in memory for the next one, which will not see it.

import (
	"hash/maphash"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// A stateMark has a fingerprint of each reconciler's fields and of the project's variables, as the setup left them.
type stateMark struct {
	places []place
	// How many values they lead to.
	size       int
	goroutines map[string]string
}

type place struct {
	name        string
	value       reflect.Value
	fingerprint uint64
}

// A larger state is checked after only some of the calls, so that the check costs no more than this on average.
const checkedValues = 100

func (op *operator) markState() {
	add := func(name string, value reflect.Value) {
		w := walk{}
		if p := (place{name, value, w.fingerprint(value)}); !isForgone(name) && w.size > 0 {
			op.state.places, op.state.size = append(op.state.places, p), op.state.size+w.size
		}
	}
	for _, c := range op.controllers {
		if fields := reflect.Indirect(reflect.ValueOf(c.reconciler)); fields.Kind() == reflect.Struct {
			for number := range fields.NumField() {
				add(fields.Type().Name()+"."+fields.Type().Field(number).Name, fields.Field(number))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(projectVariables)) {
		add(name, reflect.ValueOf(projectVariables[name]).Elem())
	}
	for _, m := range op.metrics {
		m.mark()
	}
	runtime.Gosched()
	op.state.goroutines = goroutines()
}

// reportLosses ends a call.
func (op *operator) reportLosses() {
	if runtime.NumGoroutine() > len(op.state.goroutines) {
		for _, creator := range lingering(op.state.goroutines) {
			warnOf(creator, "a goroutine of "+creator+" is cut off as the call ends; wait for it")
		}
	}
	for _, m := range op.metrics {
		m.send()
	}
	if rand.N(max(op.state.size, 1)) >= checkedValues {
		return
	}
	for _, p := range op.state.places {
		if new(walk).fingerprint(p.value) != p.fingerprint {
			warnOf(p.name, p.name+" has changed, and the next call will not see that; keep it in an object")
		}
	}
}

// The types of these packages hold caches and connections, and none of an operator's own state.
var (
	plumbing = regexp.MustCompile(`^(sigs\.k8s\.io/controller-runtime|k8s\.io/(klog|apimachinery/pkg/(runtime$|runtime/serializer|api/meta)|` +
		`client-go/(rest|kubernetes|dynamic|discovery|metadata|tools/record|tools/events))|github\.com/(go-logr|prometheus)|` +
		`go\.uber\.org/zap|google\.golang\.org/protobuf|net|log|os|flag|regexp|reflect|context|math/rand|(text|html)/template)(/|$)`)
	isPlumbing = map[reflect.Type]bool{
		reflect.TypeFor[sync.Pool](): true, reflect.TypeFor[sync.Once](): true, reflect.TypeFor[time.Location](): true,
		reflect.TypeFor[strings.Replacer](): true,
	}
	seed = maphash.MakeSeed()
)

type walk struct {
	seen map[uintptr]bool
	size int
}

func (w *walk) fingerprint(value reflect.Value) (sum uint64) {
	if value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	if !value.IsValid() {
		return 0
	}
	skips, isKnown := isPlumbing[value.Type()]
	if !isKnown {
		skips = value.Type().PkgPath() == ownPackage || plumbing.MatchString(value.Type().PkgPath())
		isPlumbing[value.Type()] = skips
	}
	if skips {
		return 0
	}
	w.size++
	mix := func(part uint64) { sum = maphash.Comparable(seed, [2]uint64{sum, part}) }
	switch value.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice:
		if value.IsNil() {
			return 0
		} else if value.Kind() != reflect.Slice && w.seen[value.Pointer()] {
			return 1
		} else if w.seen == nil {
			w.seen = map[uintptr]bool{}
		}
		w.seen[value.Pointer()] = true
	}
	switch value.Kind() {
	case reflect.Pointer:
		mix(w.fingerprint(value.Elem()))
	case reflect.Struct:
		for number := range value.NumField() {
			mix(w.fingerprint(value.Field(number)))
		}
	case reflect.Slice, reflect.Array:
		for number := range value.Len() {
			mix(w.fingerprint(value.Index(number)))
		}
	case reflect.Map:
		// What was seen would otherwise depend on the order.
		for key, item := range value.Seq2() {
			own := walk{seen: maps.Clone(w.seen)}
			sum += maphash.Comparable(seed, [2]uint64{own.fingerprint(key), own.fingerprint(item)})
			w.size += own.size
		}
	case reflect.String:
		return maphash.String(seed, value.String())
	case reflect.Chan:
		return uint64(value.Len())
	case reflect.UnsafePointer:
		return uint64(value.Pointer())
	case reflect.Bool:
		if value.Bool() {
			return 1
		}
	default:
		if value.CanInt() {
			return uint64(value.Int())
		} else if value.CanUint() {
			return value.Uint()
		} else if value.CanFloat() {
			return math.Float64bits(value.Float())
		}
	}
	return sum
}
