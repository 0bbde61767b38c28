//go:build wasip1

package oarlock

// Runs the watches' predicates and handlers, and the indexes' functions, on the host's events.

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// See wit/schemas/events-request.json.
type eventsRequest struct {
	Events    []event
	OnlyTerms bool
}

type event struct {
	APIVersion, Kind string
	Old, New         json.RawMessage
	Initial          bool
}

// See wit/schemas/events-response.json.
type eventsResponse struct {
	Keys  []mappedKey      `json:"keys"`
	Terms map[int][]string `json:"terms"`
	// The place of the event at hand.
	event int
	added map[mappedKey]bool
}

type mappedKey struct {
	Event      int    `json:"event"`
	Controller string `json:"controller"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	AfterMs    int64  `json:"afterMs"`
}

type handler struct {
	toolscache.ResourceEventHandler
	cache *hostCache
	kind  *kind
	// An object of the type that it takes.
	example client.Object
}

// A keyQueue collects the keys that handlers add. It has none of a queue's other methods.
type keyQueue struct {
	workqueue.TypedRateLimitingInterface[reconcile.Request]
	controller string
	response   *eventsResponse
}

func (q *keyQueue) Add(key reconcile.Request)            { q.AddAfter(key, 0) }
func (q *keyQueue) AddRateLimited(key reconcile.Request) { q.AddAfter(key, firstBackoff) }
func (q *keyQueue) Forget(reconcile.Request)             {}

func (q *keyQueue) AddAfter(key reconcile.Request, delay time.Duration) {
	r := q.response
	mapped := mappedKey{0, q.controller, key.Namespace, key.Name, max(delay.Milliseconds(), 0)}
	if !r.added[mapped] {
		r.added[mapped] = true
		mapped.Event = r.event
		r.Keys = append(r.Keys, mapped)
	}
}

func (op *operator) mapEvents(text []byte) (any, error) {
	var asked eventsRequest
	if err := json.Unmarshal(text, &asked); err != nil {
		return nil, err
	}
	response := &eventsResponse{Keys: []mappedKey{}, Terms: map[int][]string{}, added: map[mappedKey]bool{}}
	for place, e := range asked.Events {
		response.event = place
		k := op.kinds.find(schema.FromAPIVersionAndKind(e.APIVersion, e.Kind))
		change := &change{event: e, kind: k}
		if indexes := op.indexes[k]; len(indexes) > 0 && e.New != nil {
			response.Terms[place] = change.terms(indexes)
		}
		for _, c := range op.controllers {
			c.queue.response = response
			for _, h := range c.handlers {
				if h.kind == k && c.isInUnit() && !asked.OnlyTerms {
					change.offer(h)
				}
			}
		}
	}
	return response, nil
}

// A change decodes the objects of an event once for all who take the same type.
type change struct {
	event
	kind    *kind
	decoded map[decoding]client.Object
}

type decoding struct {
	cache *hostCache
	as    reflect.Type
	text  *json.RawMessage
}

// object returns nil for one that the operator's cache would not hold.
func (c *change) object(text *json.RawMessage, cache *hostCache, example client.Object) client.Object {
	place := decoding{cache, reflect.TypeOf(example), text}
	if object, isDecoded := c.decoded[place]; isDecoded || *text == nil {
		return object
	}
	object := emptyLike(example)
	if isSeen, err := cache.views.read(c.kind, *text, object); err != nil {
		panic(err)
	} else if !isSeen {
		object = nil
	}
	if c.decoded == nil {
		c.decoded = map[decoding]client.Object{}
	}
	c.decoded[place] = object
	return object
}

// logPanic lets the other objects go on after a bad one.
func (c *change) logPanic(what string) {
	if cause := recover(); cause != nil {
		hostLog(levelError, validText(fmt.Sprintf("%s of %s failed: %s", what, c.Kind, panicText(cause))))
	}
}

func (c *change) terms(indexes []index) []string {
	terms := []string{}
	for _, i := range indexes {
		func() {
			defer c.logPanic("an index")
			if object := c.object(&c.New, i.cache, i.example); object != nil {
				for _, value := range i.valuesOf(object) {
					terms = append(terms, i.term(value))
				}
			}
		}()
	}
	return terms
}

func (c *change) offer(h handler) {
	defer c.logPanic("a handler")
	switch before, after := c.object(&c.Old, h.cache, h.example), c.object(&c.New, h.cache, h.example); {
	case before != nil && after != nil:
		h.OnUpdate(before, after)
	case after != nil:
		h.OnAdd(after, c.Initial)
	case before != nil:
		h.OnDelete(before)
	}
}
