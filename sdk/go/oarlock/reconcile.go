//go:build wasip1

package oarlock

// Runs one key.

import (
	"context"
	"encoding/json"
	"errors"
	"time"
	_ "unsafe"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// See wit/schemas/reconcile-request.json.
type reconcileRequest struct{ Controller, Namespace, Name string }

//go:linkname addReconcileID sigs.k8s.io/controller-runtime/pkg/internal/controller.addReconcileID
func addReconcileID(ctx context.Context, id types.UID) context.Context

func (op *operator) reconcile(text []byte) (ended outcome) {
	defer func() {
		if cause := recover(); cause != nil {
			ended = outcome{kind: retry, message: "panic: " + panicText(cause)}
		}
	}()
	var asked reconcileRequest
	if err := json.Unmarshal(text, &asked); err != nil {
		return outcome{kind: retry, message: err.Error()}
	}
	c := first(op.controllers, func(c *controller) bool { return c.label == asked.Controller })
	if c == nil {
		return outcome{kind: retry, message: "the setup has not added the controller " + asked.Controller}
	}
	request := reconcile.Request{NamespacedName: types.NamespacedName{Namespace: asked.Namespace, Name: asked.Name}}
	ctx := addReconcileID(log.IntoContext(op.baseContext, c.logger(&request)), uuid.NewUUID())
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	result, err := c.reconciler.Reconcile(ctx, request)
	if other := first(op.controllers, func(c *controller) bool { return len(*c.sources) > 0 }); other != nil {
		return outcome{kind: stalled, message: "a reconcile has added a watch to the controller " + other.name + "; a module can add one only in its setup"}
	}
	backoffKey := c.label + "/" + request.String()
	switch {
	case errors.Is(err, reconcile.TerminalError(nil)):
		return outcome{kind: stalled, message: err.Error()}
	case err != nil:
		return outcome{kind: retry, message: err.Error()}
	case result.RequeueAfter > 0:
		ended = outcome{kind: again, millis: uint64(max(result.RequeueAfter.Milliseconds(), 1))}
	case result != reconcile.Result{Priority: result.Priority, RequeueAfter: result.RequeueAfter}:
		return outcome{kind: again, millis: uint64(nextBackoff(backoffKey).Milliseconds())}
	}
	hostStashDelete(backoffKey)
	return ended
}

// controller-runtime's own.
const (
	firstBackoff = 5 * time.Millisecond
	lastBackoff  = 1000 * time.Second
)

// nextBackoff is for the deprecated Result.Requeue, which asks for a backoff but is no failure.
func nextBackoff(key string) time.Duration {
	doublings := byte(0)
	if last := hostStashGet(key); last != "" {
		doublings = min(last[0]+1, 30)
	}
	// If the host keeps nothing, the backoff starts again.
	_ = hostStashSet(key, string(rune(doublings)), 2*lastBackoff)
	return min(firstBackoff<<doublings, lastBackoff)
}
