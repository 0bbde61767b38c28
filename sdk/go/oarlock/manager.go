//go:build wasip1

package oarlock

// The stand-in for controller-runtime's manager.

import (
	"context"
	"fmt"
	"net/http"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/recorder"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

// An operator is all that the setup has added, and the clients that it was given.
type operator struct {
	manager     manager.Manager
	kinds       *kinds
	config      *rest.Config
	httpClient  *http.Client
	cache       *hostCache
	client      client.Client
	apiReader   client.Reader
	controllers []*controller
	converters  conversion.Registry
	mux         *http.ServeMux
	// By their paths.
	webhooks map[string]*admission.Webhook
	// What the setup asked for and can't have, each with its cure.
	refusals []error
}

func newOperator(scheme *runtime.Scheme) (*operator, error) {
	kinds, err := readKinds(scheme)
	if err != nil {
		return nil, err
	}
	transport := apiTransport{kinds}
	op := &operator{
		kinds: kinds,
		// The host limits the rate itself, and speaks only JSON.
		config: &rest.Config{
			Host: "http://oarlock.invalid", Transport: transport, QPS: -1,
			ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON, AcceptContentTypes: runtime.ContentTypeJSON},
		},
		httpClient: &http.Client{Transport: transport},
		cache:      &hostCache{kinds: kinds},
		converters: conversion.NewRegistry(),
		mux:        http.NewServeMux(),
		webhooks:   map[string]*admission.Webhook{},
	}
	options := client.Options{HTTPClient: op.httpClient, Scheme: scheme, Mapper: kinds.mapper}
	if op.apiReader, err = client.New(op.config, options); err != nil {
		return nil, err
	}
	options.Cache = &client.CacheOptions{Reader: op.cache}
	op.client, err = client.New(op.config, options)
	op.manager = newManager(op, recorder.Provider.GetEventRecorder)
	return op, err
}

func (op *operator) controller(name string) *controller {
	return first(op.controllers, func(c *controller) bool { return c.name == name })
}

func (op *operator) refuse(format string, arguments ...any) error {
	op.refusals = append(op.refusals, fmt.Errorf(format, arguments...))
	return op.refusals[len(op.refusals)-1]
}

// The releases of controller-runtime differ in R, the type of an event recorder.
type standIn[R any] struct{ *operator }

func newManager[R any](op *operator, _ func(recorder.Provider, string) R) manager.Manager {
	return any(standIn[R]{op}).(manager.Manager)
}

func (m standIn[R]) GetEventRecorder(string) R { return any(eventRecorder{m.kinds}).(R) }

func (op *operator) GetEventRecorderFor(string) record.EventRecorder {
	return coreRecorder{eventRecorder{op.kinds}}
}

func (op *operator) GetHTTPClient() *http.Client          { return op.httpClient }
func (op *operator) GetConfig() *rest.Config              { return op.config }
func (op *operator) GetCache() cache.Cache                { return op.cache }
func (op *operator) GetScheme() *runtime.Scheme           { return op.kinds.scheme }
func (op *operator) GetClient() client.Client             { return op.client }
func (op *operator) GetFieldIndexer() client.FieldIndexer { return op.cache }
func (op *operator) GetRESTMapper() meta.RESTMapper       { return op.kinds.mapper }
func (op *operator) GetAPIReader() client.Reader          { return op.apiReader }
func (op *operator) GetLogger() logr.Logger               { return log.Log }
func (op *operator) GetControllerOptions() config.Controller {
	return config.Controller{Logger: log.Log}
}
func (op *operator) GetConverterRegistry() conversion.Registry { return op.converters }

func (op *operator) Add(runnable manager.Runnable) error {
	c, err := readController(runnable)
	if err != nil {
		return op.refuse("%w", err)
	}
	op.controllers = append(op.controllers, c)
	return nil
}

// Only a leader reconciles.
func (op *operator) Elected() <-chan struct{} {
	elected := make(chan struct{})
	close(elected)
	return elected
}

func (op *operator) Start(context.Context) error {
	return op.refuse("the setup starts the manager, which is the host's work; remove that call")
}

func (op *operator) AddMetricsServerExtraHandler(path string, _ http.Handler) error {
	return op.refuse("a module can't serve %s; leave that handler out of the setup", path)
}

func (op *operator) AddHealthzCheck(name string, check healthz.Checker) error {
	return op.AddReadyzCheck(name, check)
}

func (op *operator) AddReadyzCheck(name string, _ healthz.Checker) error {
	return op.refuse("the host has its own probes, and can't run the check %q; leave it out of the setup", name)
}
