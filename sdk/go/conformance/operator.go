package conformance

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

const colourIndex = "colour"

var onlyIn = os.Getenv("ONLY_IN")

// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;update;patch;delete;deletecollection
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch

// Setup adds a controller for the ConfigMaps that have the label "task". A Secret wakes the one that each of its labels names.
// The variable ONLY_IN limits it to a namespace, and ALSO adds something that a module can't have.
func Setup(mgr manager.Manager) error {
	colour := func(object client.Object) []string { return []string{object.(*corev1.ConfigMap).Data["colour"]} }
	if err := mgr.GetFieldIndexer().IndexField(context.Background(), &corev1.ConfigMap{}, colourIndex, colour); err != nil {
		return err
	}
	second, err := cache.New(mgr.GetConfig(), cache.Options{DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"other": ""})})
	if err != nil {
		return err
	} else if err := mgr.Add(second); err != nil {
		return err
	}
	metrics.Registry.MustRegister(runs, size, sizes, inFlight)
	hasTask := predicate.NewPredicateFuncs(func(object client.Object) bool {
		return object.GetLabels()["task"] != "" && (onlyIn == "" || object.GetNamespace() == onlyIn)
	})
	wakes := func(_ context.Context, secret client.Object) []reconcile.Request {
		if secret.GetLabels()["wakes"] == "crash" {
			os.Stderr.WriteString("the handler crashes\n")
			syscall.Exit(1)
		}
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: secret.GetNamespace(), Name: secret.GetLabels()["wakes"]}}}
	}
	wakesLater := func(_ context.Context, e event.CreateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		key := client.ObjectKey{Namespace: e.Object.GetNamespace(), Name: e.Object.GetLabels()["later"]}
		log.Log.Info("waking later", "by", e.Object, "value", string(e.Object.(*corev1.Secret).Data["v"]))
		delay, _ := time.ParseDuration(e.Object.GetLabels()["delay"])
		queue.AddAfter(reconcile.Request{NamespacedName: key}, max(delay, 100*time.Millisecond))
	}
	controller := builder.ControllerManagedBy(mgr).Named("Conformance_Tasks").
		For(&corev1.ConfigMap{}, builder.WithPredicates(hasTask)).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(wakes)).
		Watches(&corev1.Secret{}, handler.Funcs{CreateFunc: wakesLater})
	switch os.Getenv("ALSO") {
	case "runnable":
		return mgr.Add(manager.RunnableFunc(func(context.Context) error { return nil }))
	case "channel":
		controller.WatchesRawSource(source.Channel(make(chan event.GenericEvent), &handler.EnqueueRequestForObject{}))
	case "ungranted":
		controller.Owns(&corev1.Node{})
	case "metric":
		metrics.Registry.MustRegister(prometheus.NewSummary(prometheus.SummaryOpts{Name: "task_quantiles"}))
	case "goroutine":
		go time.Sleep(time.Hour)
	case "exit":
		log.Log.Error(os.ErrNotExist, "no settings")
		os.Exit(3)
	}
	return controller.Complete(&tasks{Manager: mgr, second: second, seen: map[string]bool{}})
}
