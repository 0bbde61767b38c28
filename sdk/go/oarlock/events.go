//go:build wasip1

package oarlock

// Runs the watches' predicates and handlers on the host's events.

import (
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// See wit/schemas/events-request.json.
type event struct {
	APIVersion, Kind string
	Old, New         json.RawMessage
	Initial          bool
}

type mappedKey struct {
	Event      int    `json:"event"`
	Controller string `json:"controller"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	AfterMs    int64  `json:"afterMs"`
}

// A keyQueue collects the keys that handlers add. It has none of a queue's other methods.
type keyQueue struct {
	workqueue.TypedRateLimitingInterface[reconcile.Request]
	controller string
	event      int
	keys       *[]mappedKey
}

func (q *keyQueue) Add(key reconcile.Request)            { q.AddAfter(key, 0) }
func (q *keyQueue) AddRateLimited(key reconcile.Request) { q.AddAfter(key, requeueDelay) }

func (q *keyQueue) AddAfter(key reconcile.Request, delay time.Duration) {
	*q.keys = append(*q.keys, mappedKey{q.event, q.controller, key.Namespace, key.Name, max(delay.Milliseconds(), 0)})
}

func mapEvents(text []byte) (any, error) {
	asked, op, err := start(text)
	if err != nil {
		return nil, err
	}
	keys := []mappedKey{}
	for _, c := range op.controllers {
		queue := &keyQueue{controller: c.name, keys: &keys}
		handlers, err := c.watch(op.cache, queue)
		if err != nil {
			return nil, err
		}
		for place, e := range asked.Events {
			queue.event = place
			for _, h := range handlers {
				if h.kind.Kind == e.Kind && h.kind.GroupVersion().String() == e.APIVersion {
					h.handle(e)
				}
			}
		}
	}
	return map[string]any{"keys": keys}, nil
}

// handle logs a failure, so that one bad object holds no other up.
func (h handler) handle(e event) {
	defer func() {
		if cause := recover(); cause != nil {
			hostLog(levelError, validText(fmt.Sprintf("a handler of %s failed: %v%s", e.Kind, cause, panicPlace())))
		}
	}()
	decode := func(text json.RawMessage) client.Object {
		object := h.example.DeepCopyObject().(client.Object)
		if err := decodeInto(string(text), object); err != nil {
			panic(err)
		}
		return object
	}
	switch {
	case e.Old == nil:
		h.OnAdd(decode(e.New), e.Initial)
	case e.New == nil:
		h.OnDelete(decode(e.Old))
	default:
		h.OnUpdate(decode(e.Old), decode(e.New))
	}
}
