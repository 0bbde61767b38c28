//go:build wasip1

package oarlock

// The stand-in for controller-runtime's manager.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/recorder"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

// An operator is all that the setup has added, and the clients that it was given.
type operator struct {
	kinds      *kinds
	config     *rest.Config
	httpClient *http.Client
	cache      *hostCache
	client     client.Client
	// The client without the operator's own wrapper.
	plainClient       client.Client
	apiReader         client.Reader
	baseContext       context.Context
	controllerOptions config.Controller
	controllers       []*controller
	starting          *startingSource
	// Those of all caches.
	indexes    map[*kind][]index
	converters conversion.Registry
	mux        *http.ServeMux
	// By their paths.
	webhooks map[string]http.Handler
	metrics  []*metric
	state    stateMark
	// What the setup asked for and can't have, each with its cure.
	refusals []error
}

// Config returns what takes the place of ctrl.GetConfigOrDie: the way to the API server through the host.
func Config() *rest.Config {
	// The host limits the rate itself, and speaks only JSON.
	return &rest.Config{
		Host: "http://" + apiHost, QPS: -1,
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON, AcceptContentTypes: runtime.ContentTypeJSON},
	}
}

// `oarlock build` puts these two in the place of config.GetConfigWithContext and rest.InClusterConfig.

func configOfContext(string) (*rest.Config, error) { return Config(), nil }
func inClusterConfig() (*rest.Config, error)       { return Config(), nil }

// The host does the work of these.
var hostOptions = []string{
	"Logger", "Metrics", "WebhookServer", "HealthProbeBindAddress", "ReadinessEndpointName", "LivenessEndpointName",
	"LeaderElection", "LeaderElectionID", "LeaderElectionNamespace", "LeaderElectionResourceLock", "LeaderElectionLabels",
	"LeaderElectionReleaseOnCancel", "LeaseDuration", "RenewDeadline", "RetryPeriod", "GracefulShutdownTimeout",
}

// NewManager takes the place of ctrl.NewManager. The host elects the leader, and serves metrics, probes and webhooks.
func NewManager(given *rest.Config, options manager.Options) (manager.Manager, error) {
	if running != nil {
		return nil, errors.New("a module has only one manager")
	}
	scheme := cmp.Or(options.Scheme, clientgoscheme.Scheme)
	kinds, err := readKinds(scheme)
	if err != nil {
		return nil, err
	}
	op := &operator{
		kinds:             kinds,
		config:            Config(),
		baseContext:       context.Background(),
		indexes:           map[*kind][]index{},
		controllerOptions: options.Controller,
		converters:        conversion.NewRegistry(),
		mux:               http.NewServeMux(),
		webhooks:          map[string]http.Handler{},
	}
	running = op
	op.refuseOptions("ctrl.Options", options, append(hostOptions, "Scheme", "Cache", "Client", "NewClient", "BaseContext", "Controller")...)
	op.refuseOptions("rest.Config", *given, "Host", "ContentConfig", "QPS", "Burst", "RateLimiter", "UserAgent", "Timeout", "WrapTransport")
	for path, handler := range options.Metrics.ExtraHandlers {
		_ = op.AddMetricsServerExtraHandler(path, handler)
	}
	op.config.UserAgent, op.config.Timeout, op.config.WrapTransport = given.UserAgent, given.Timeout, given.WrapTransport
	if options.BaseContext != nil {
		op.baseContext = options.BaseContext()
	}
	op.controllerOptions.Logger = log.Log
	if op.cache, err = op.newCache(options.Cache); err != nil {
		return nil, err
	}
	return newManager(op, recorder.Provider.GetEventRecorder), op.makeClients(options)
}

func (op *operator) makeClients(options manager.Options) (err error) {
	named := rest.CopyConfig(op.config)
	named.UserAgent = cmp.Or(named.UserAgent, rest.DefaultKubernetesUserAgent())
	if op.httpClient, err = rest.HTTPClientFor(named); err != nil {
		return err
	}
	plain := client.Options{HTTPClient: op.httpClient, Scheme: op.kinds.scheme, Mapper: op.kinds.mapper}
	if op.apiReader, err = client.New(op.config, plain); err != nil {
		return err
	}
	own, cached := options.Client, client.CacheOptions{Reader: op.cache}
	// The host's cache shows a client its own writes anyway.
	if own.Cache != nil {
		cached = client.CacheOptions{Reader: cmp.Or(own.Cache.Reader, cached.Reader), DisableFor: own.Cache.DisableFor, Unstructured: own.Cache.Unstructured}
	}
	own.HTTPClient, own.Scheme = cmp.Or(own.HTTPClient, plain.HTTPClient), cmp.Or(own.Scheme, plain.Scheme)
	own.Mapper, own.Cache = cmp.Or(own.Mapper, plain.Mapper), &cached
	if op.plainClient, err = client.New(op.config, own); err == nil && options.NewClient != nil {
		op.client, err = options.NewClient(op.config, own)
	} else {
		op.client = op.plainClient
	}
	return err
}

func (op *operator) refuse(format string, arguments ...any) {
	op.refusals = append(op.refusals, fmt.Errorf(format, arguments...))
}

// refuseOptions refuses each field that is set, and is not among those that a module heeds.
func (op *operator) refuseOptions(structName string, options any, heeded ...string) {
	fields := reflect.ValueOf(options)
	for place := range fields.NumField() {
		if name := fields.Type().Field(place).Name; !fields.Field(place).IsZero() && !slices.Contains(heeded, name) {
			cure := "remove it from the entry point"
			if name == "SyncPeriod" {
				cure += ", and return RequeueAfter"
			}
			op.refuse("a module can't heed %s of %s; %s", name, structName, cure)
		}
	}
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

func (op *operator) GetHTTPClient() *http.Client               { return op.httpClient }
func (op *operator) GetConfig() *rest.Config                   { return op.config }
func (op *operator) GetCache() cache.Cache                     { return op.cache }
func (op *operator) GetScheme() *runtime.Scheme                { return op.kinds.scheme }
func (op *operator) GetClient() client.Client                  { return op.client }
func (op *operator) GetFieldIndexer() client.FieldIndexer      { return op.cache }
func (op *operator) GetRESTMapper() meta.RESTMapper            { return op.kinds.mapper }
func (op *operator) GetAPIReader() client.Reader               { return op.apiReader }
func (op *operator) GetLogger() logr.Logger                    { return log.Log }
func (op *operator) GetControllerOptions() config.Controller   { return op.controllerOptions }
func (op *operator) GetConverterRegistry() conversion.Registry { return op.converters }

// Only a leader reconciles.
func (op *operator) Elected() <-chan struct{} {
	elected := make(chan struct{})
	close(elected)
	return elected
}

func (op *operator) Start(context.Context) error {
	op.refuse("the setup starts the manager, which is the host's work; remove that call")
	return nil
}

func (op *operator) AddMetricsServerExtraHandler(path string, _ http.Handler) error {
	if !isForgone(path) {
		op.refuse("a module can't serve %s; leave that handler out, %s", path, orForgo(path))
	}
	return nil
}

func (op *operator) AddHealthzCheck(name string, check healthz.Checker) error {
	return op.AddReadyzCheck(name, check)
}

func (op *operator) AddReadyzCheck(name string, _ healthz.Checker) error {
	if !isForgone(name) {
		op.refuse("the host has its own probes, and can't run the check %q; leave it out, %s", name, orForgo(name))
	}
	return nil
}
