//go:build wasip1

package oarlock

// Takes controller-runtime's own controllers apart: their reconcilers, and the handlers of their watches.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unsafe"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const controllerRuntime = "sigs.k8s.io/controller-runtime/"

type controller struct {
	name string
	// The name as the host knows it.
	label      string
	reconciler reconcile.Reconciler
	logger     func(*reconcile.Request) logr.Logger
	timeout    time.Duration
	workers    int64
	// Those that have not been started. The setup adds them after it has added the controller.
	sources  *[]source.Source
	handlers []handler
	queue    keyQueue
}

// unexported makes a field of another package's struct usable.
func unexported(fields reflect.Value, name string) reflect.Value {
	field := reflect.Indirect(fields).FieldByName(name)
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

func (op *operator) Add(runnable manager.Runnable) error {
	if stage != settingUp {
		return errors.New("a module can add to its manager only in its setup")
	}
	if _, isView := runnable.(*hostCache); isView {
		return nil
	}
	fields := reflect.Indirect(reflect.ValueOf(runnable))
	if fields.Type().PkgPath() != controllerRuntime+"pkg/internal/controller" {
		name := fmt.Sprintf("%T", runnable)
		if fields.Kind() == reflect.Func {
			name = functionName(runnable)
		}
		if strings.HasPrefix(name, "*rotator.") {
			op.refuse("the host makes the webhooks' certificates; take %s out of the entry point, and don't wait for it", name)
		} else if !isForgone(name) {
			op.refuse("the runnable %s would run in the background, which a module can't; "+
				"do its work in a reconciler that returns RequeueAfter, %s", name, orForgo(name))
		}
		return nil
	}
	name := fields.FieldByName("Name").String()
	reconciler, hasUsualKeys := fields.FieldByName("Do").Interface().(reconcile.Reconciler)
	if isForgone(name) {
		return nil
	} else if !hasUsualKeys {
		op.refuse("the controller %s has keys of its own type; use reconcile.Request, %s", name, orForgo(name))
		return nil
	}
	c := &controller{
		name:       name,
		label:      dnsLabel(name),
		reconciler: reconciler,
		logger:     fields.FieldByName("LogConstructor").Interface().(func(*reconcile.Request) logr.Logger),
		timeout:    time.Duration(fields.FieldByName("ReconciliationTimeout").Int()),
		workers:    fields.FieldByName("MaxConcurrentReconciles").Int(),
		sources:    unexported(fields, "startWatches").Addr().Interface().(*[]source.Source),
	}
	// The usual one adds only what the host adds too.
	if strings.HasPrefix(functionName(c.logger), controllerRuntime) {
		c.logger = func(*reconcile.Request) logr.Logger { return log.Log }
	}
	c.queue.controller = c.label
	op.controllers = append(op.controllers, c)
	return nil
}

func dnsLabel(name string) string {
	label := regexp.MustCompile("[^a-z0-9]+").ReplaceAllString(strings.ToLower(name), "-")
	return strings.Trim(label[:min(len(label), 63)], "-")
}

// isInUnit tells whether the controller runs for this class, or for none.
func (c *controller) isInUnit() bool {
	_, isPerClass := entry.classRules[c.name]
	return isPerClass == (class != "")
}

func (op *operator) startWatches() {
	for _, c := range op.controllers {
		for _, watched := range *c.sources {
			if err := op.watch(c, watched); err != nil {
				op.refuse("the controller %s %w", c.name, err)
			}
		}
		*c.sources = nil
		if len(c.handlers) == 0 && len(op.refusals) == 0 {
			op.refuse("the controller %s watches no kind, so it would never run; add a watch, %s", c.name, orForgo(c.name))
		}
	}
	for name := range entry.classRules {
		if first(op.controllers, func(c *controller) bool { return c.name == name }) == nil {
			op.refuse("oarlock.PerClass names the controller %q, which the setup has not added", name)
		}
	}
}

// watch starts a source, which registers its handler with the cache.
func (op *operator) watch(c *controller, watched source.Source) error {
	syncing, isSyncing := watched.(source.SyncingSource)
	if !isSyncing {
		sourceType, _, _ := strings.Cut(fmt.Sprintf("%T", watched), "[")
		name := c.name + "/" + strings.TrimPrefix(sourceType, "*")
		if isForgone(name) {
			return nil
		}
		return fmt.Errorf("has the source %s, which nothing could feed between reconciles; "+
			"watch a kind, return RequeueAfter, %s", sourceType, orForgo(name))
	}
	// The handler keeps this context.
	ctx, cancel := context.WithCancelCause(op.baseContext)
	op.starting = &startingSource{c, cancel}
	defer func() { op.starting = nil }()
	defer time.AfterFunc(2*time.Second, func() { cancel(errors.New("its source waits for a cache that is not controller-runtime's")) }).Stop()
	err := syncing.Start(ctx, &c.queue)
	if err == nil {
		err = syncing.WaitForSync(ctx)
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return fmt.Errorf("can't watch: %w", err)
	}
	return nil
}
