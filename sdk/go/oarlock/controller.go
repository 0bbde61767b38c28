//go:build wasip1

package oarlock

// Takes controller-runtime's own controllers apart: their reconcilers, and the handlers of their watches.

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unsafe"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

type controller struct {
	// As the host knows it.
	name       string
	reconciler reconcile.Reconciler
	timeout    time.Duration
	// The setup adds to these after it has added the controller.
	sources *[]source.Source
}

func readController(runnable manager.Runnable) (*controller, error) {
	fields := reflect.Indirect(reflect.ValueOf(runnable))
	if fields.Type().PkgPath() != "sigs.k8s.io/controller-runtime/pkg/internal/controller" {
		return nil, fmt.Errorf("the runnable %T would run in the background, which a module can't; "+
			"do its work in a reconciler that returns RequeueAfter", runnable)
	}
	name, watches := fields.FieldByName("Name").String(), fields.FieldByName("startWatches")
	reconciler, hasUsualKeys := fields.FieldByName("Do").Interface().(reconcile.Reconciler)
	if !hasUsualKeys {
		return nil, fmt.Errorf("the controller %s has keys of its own type; use reconcile.Request", name)
	}
	return &controller{
		name:       dnsLabel(name, 63),
		reconciler: reconciler,
		timeout:    time.Duration(fields.FieldByName("ReconciliationTimeout").Int()),
		sources:    reflect.NewAt(watches.Type(), unsafe.Pointer(watches.UnsafeAddr())).Interface().(*[]source.Source),
	}, nil
}

var notInLabel = regexp.MustCompile("[^a-z0-9]+")

func dnsLabel(name string, maxLength int) string {
	label := notInLabel.ReplaceAllString(strings.ToLower(name), "-")
	return strings.Trim(label[:min(len(label), maxLength)], "-")
}

// watch starts the controller's sources, which register their handlers with the cache and add keys to queue.
func (c *controller) watch(cache *hostCache, queue *keyQueue) ([]handler, error) {
	first := len(cache.handlers)
	for _, watched := range *c.sources {
		syncing, isSyncing := watched.(source.SyncingSource)
		if !isSyncing {
			return nil, fmt.Errorf("the controller %s has the source %T, which nothing could feed between reconciles; "+
				"watch a kind, or return RequeueAfter", c.name, watched)
		}
		// The handlers keep this context.
		ctx, cancel := context.WithCancelCause(context.Background())
		cache.onFailure = cancel
		err := syncing.Start(ctx, queue)
		if err == nil {
			err = syncing.WaitForSync(ctx)
		}
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return nil, fmt.Errorf("the controller %s can't watch: %w", c.name, err)
		}
	}
	return cache.handlers[first:], nil
}
