//go:build wasip1

// Package oarlock runs the controllers of a controller-runtime project in an oarlock host.
//
// The entry point's setup runs once, on a stand-in for the manager. Each reconcile, each batch of events and each
// review then runs in its own copy of the memory that the setup left.
package oarlock

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
	// A module has no files.
	_ "time/tzdata"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// What the entry point has said.
var entry struct {
	setup      func()
	classRules map[string]ClassRule
	used       []schema.GroupVersionKind
	forgone    []string
}

// Register names the function that calls NewManager and adds the controllers. Call it from init.
func Register(setup func()) { entry.setup = setup }

// A ClassRule says where an object names its class. The field, such as "spec.className", goes before the annotation.
type ClassRule struct {
	Field      string `json:"field,omitempty"`
	Annotation string `json:"annotation,omitempty"`
}

// PerClass makes the controller of this name run once for each class in the manifest. Call it from init.
func PerClass(controller string, rule ClassRule) {
	if entry.classRules == nil {
		entry.classRules = map[string]ClassRule{}
	}
	entry.classRules[controller] = rule
}

var class string

// Class returns the class that the setup runs for, or "".
func Class() string { return class }

// Use names kinds that the scheme lacks, or further versions of the project's own. Call it before NewManager.
func Use(kinds ...schema.GroupVersionKind) { entry.used = append(entry.used, kinds...) }

// Forgo lets the module run without things that it can't have. The host's messages give their names. A kind, such as
// "Route.route.openshift.io", then looks as if the cluster did not serve it. Call it before NewManager.
func Forgo(names ...string) { entry.forgone = append(entry.forgone, names...) }

func isForgone(name string) bool { return slices.Contains(entry.forgone, name) }

func orForgo(name string) string {
	return fmt.Sprintf("or do without it by oarlock.Forgo(%q)", name)
}

// How far this instance is.
const (
	settingUp = iota
	resumed
	reconciling
)

var (
	stage int
	// What NewManager has made.
	running *operator
)

// See wit/schemas/describe-request.json.
type setupRequest struct {
	Class  string
	Config json.RawMessage
}

// The host has applied a config's env and args already.
func checkConfig(config json.RawMessage) error {
	var given struct {
		Env  map[string]string
		Args []string
	}
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&given); err != nil {
		return fmt.Errorf("the config is {env: {NAME: TEXT}, args: [TEXT]}: %w", err)
	}
	return nil
}

// setUp runs the entry point's setup, and starts the controllers' watches.
func setUp(asked setupRequest) (err error) {
	if err := checkConfig(asked.Config); err != nil {
		return err
	} else if entry.setup == nil {
		return errors.New("the entry point does not call oarlock.Register from init")
	}
	// The API server names the field manager after the program, and a scaffold's has this name.
	class, os.Args[0] = asked.Class, "manager"
	flag.CommandLine.Init(os.Args[0], flag.PanicOnError)
	flag.CommandLine.SetOutput(io.Discard)
	log.SetLogger(logr.New(sink{}))
	klog.SetLogger(logr.New(sink{}))
	// A scaffold logs why it exits.
	onExit = func(code int) { panic(fmt.Errorf("exit status %d after: %s", code, lastLine)) }
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.New(panicText(cause))
		}
		// The setup may have failed only because of them.
		if running != nil && len(running.refusals) > 0 {
			err = errors.Join(running.refusals...)
		}
	}()
	before := goroutines()
	entry.setup()
	if running == nil {
		return errors.New("the setup does not call oarlock.NewManager")
	}
	// A goroutine may still add controllers. On a busy machine, that many looks would outlast the host's patience.
	for count, began := 0, time.Now(); count < 500 && time.Since(began) < 3*time.Second && len(lingering(before)) > 0; count++ {
		time.Sleep(time.Millisecond)
	}
	running.startWatches()
	running.readMetrics()
	for _, creator := range lingering(before) {
		running.refuse("%s starts a goroutine in the setup, and nothing runs between reconciles; "+
			"do its work in a reconciler, %s", creator, orForgo(creator))
	}
	return nil
}
