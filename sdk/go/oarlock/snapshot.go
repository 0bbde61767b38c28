//go:build wasip1

package oarlock

// Leaves the memory so that the calls that start from it have little to do.

import (
	"context"
	"encoding/json"
	"reflect"
	goruntime "runtime"
	"runtime/debug"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func prepare(text []byte, memoryLimit uint64) error {
	var asked setupRequest
	if err := json.Unmarshal(text, &asked); err != nil {
		return err
	} else if err := setUp(asked); err != nil {
		return err
	}
	running.warmUp()
	// An instance is thrown away whole, so it collects garbage only when memory gets short.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit((int64(memoryLimit) - int64(staticSize())) * 2 / 3)
	goruntime.GC()
	// The collection has emptied the pools.
	running.warmUp()
	running.markState()
	return nil
}

// warmUp fills the caches of reflection and of the client. Its calls fail, because the cluster is out of reach.
func (op *operator) warmUp() {
	for _, request := range []any{&reconcileRequest{}, &eventsRequest{Events: []event{{}}}, &reviewRequest{}, &eventsResponse{Keys: []mappedKey{{}}}} {
		_ = json.Unmarshal([]byte(encode(request)), request)
	}
	ctx := log.IntoContext(context.Background(), log.Log)
	for _, k := range op.kinds.declared() {
		made, err := op.kinds.scheme.New(k.GroupVersionKind)
		example, isObject := made.(client.Object)
		if err != nil || !isObject {
			continue
		}
		fill(reflect.ValueOf(example), nil)
		if text, err := json.Marshal(example); err == nil {
			_ = decodeInto(text, example)
		}
		// The client would remember a guess.
		if k.isScopeKnown {
			example.SetName("example")
			_ = op.plainClient.Update(ctx, example)
			_ = op.plainClient.Status().Patch(ctx, example, client.MergeFrom(example))
		}
	}
}

// fill gives each pointer and list of an object one empty value, so that decoding meets all of its types.
func fill(value reflect.Value, above []reflect.Type) {
	if slices.Contains(above, value.Type()) || value.CanAddr() && value.Addr().Type().Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return
	}
	above = append(above, value.Type())
	switch value.Kind() {
	case reflect.Pointer:
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		fill(value.Elem(), above)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fill(value.Index(0), above)
	case reflect.Struct:
		for place := range value.NumField() {
			if field := value.Field(place); field.CanSet() {
				fill(field, above)
			}
		}
	}
}
