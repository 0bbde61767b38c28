//go:build wasip1

// Package oarlock runs the controllers of a controller-runtime project in an oarlock host.
//
// Each call from the host gets a fresh instance. It sets the controllers up on a stand-in for the manager, and then
// describes them, runs their event handlers, or reconciles one key.
package oarlock

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"runtime/debug"
	"strings"
	"time"
	// A module has no files.
	_ "time/tzdata"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

var registered struct {
	scheme *runtime.Scheme
	setup  func(manager.Manager)
}

// Register names the operator's scheme, and the function that adds its controllers to a manager. Call it from init.
func Register(scheme *runtime.Scheme, setup func(manager.Manager)) {
	registered.scheme, registered.setup = scheme, setup
}

// A request is what the host passes to any export.
type request struct {
	Config                      json.RawMessage
	Controller, Namespace, Name string
	Events                      []event
}

// configure applies a manifest's config.
func configure(config json.RawMessage) error {
	var given struct {
		Env  map[string]string
		Args []string
	}
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&given); err != nil {
		return fmt.Errorf("the config is {env: {NAME: TEXT}, args: [TEXT]}: %w", err)
	}
	for name, value := range given.Env {
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("env: %q: %w", name, err)
		}
	}
	flag.CommandLine.Init(flag.CommandLine.Name(), flag.ContinueOnError)
	if err := flag.CommandLine.Parse(given.Args); err != nil {
		return fmt.Errorf("args: %w", err)
	}
	return nil
}

// start reads a request, and sets the operator up for it.
func start(text []byte) (asked request, op *operator, err error) {
	if err := errors.Join(json.Unmarshal(text, &asked), configure(asked.Config)); err != nil {
		return asked, nil, err
	}
	sink := newSink()
	log.SetLogger(sink.logger)
	klog.SetLogger(sink.logger)
	http.DefaultTransport = outsideTransport{}
	if op, err = newOperator(registered.scheme); err != nil {
		return asked, nil, err
	}
	// A scaffold logs an error in its setup and exits. Stopping at the log line keeps the reason.
	sink.onError = func(line string) { panic(errors.New(line)) }
	defer func() {
		sink.onError = nil
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	registered.setup(op.manager)
	return asked, op, nil
}

func runReconcile(text []byte) (ended outcome) {
	asked, op, err := start(text)
	if err != nil {
		return outcome{kind: retry, message: err.Error()}
	}
	defer func() {
		if cause := recover(); cause != nil {
			ended = outcome{kind: retry, message: fmt.Sprintf("panic: %v%s", cause, panicPlace())}
		}
	}()
	c := op.controller(asked.Controller)
	if c == nil {
		return outcome{kind: retry, message: "the setup has not added the controller " + asked.Controller}
	}
	ctx := log.IntoContext(context.Background(), log.Log)
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	key := types.NamespacedName{Namespace: asked.Namespace, Name: asked.Name}
	result, err := c.reconciler.Reconcile(ctx, reconcile.Request{NamespacedName: key})
	switch {
	case errors.Is(err, reconcile.TerminalError(nil)):
		return outcome{kind: stalled, message: err.Error()}
	case err != nil:
		return outcome{kind: retry, message: err.Error()}
	case result.RequeueAfter > 0:
		return outcome{kind: again, millis: uint64(max(result.RequeueAfter.Milliseconds(), 1))}
	case !result.IsZero():
		return outcome{kind: again, millis: uint64(requeueDelay.Milliseconds())}
	}
	return outcome{kind: done}
}

// For the deprecated Result.Requeue, which asks for a backoff but is no failure.
const requeueDelay = 250 * time.Millisecond

// panicPlace returns the files and lines that led to a panic, innermost first. Call it while recovering.
func panicPlace() (place string) {
	_, below, _ := strings.Cut(string(debug.Stack()), "\npanic(")
	for line := range strings.Lines(below) {
		if file, isFile := strings.CutPrefix(line, "\t"); isFile && !strings.HasPrefix(file, "runtime/") && len(place) < 300 {
			place += ", at " + strings.Fields(file)[0]
		}
	}
	return place
}

// encode is for values that can always be encoded.
func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// The host traps on a string that is not UTF-8.
func validText(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}
