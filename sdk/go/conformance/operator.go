package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/source"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const colourIndex = "colour"

// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;update;patch;delete;deletecollection
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch

// Setup adds a controller for the ConfigMaps that have the label "task". A Secret wakes the one that each of its labels names.
// The variable ALSO adds something that a module can't have.
func Setup(mgr manager.Manager) error {
	colour := func(object client.Object) []string { return []string{object.(*corev1.ConfigMap).Data["colour"]} }
	if err := mgr.GetFieldIndexer().IndexField(context.Background(), &corev1.ConfigMap{}, colourIndex, colour); err != nil {
		return err
	}
	hasTask := predicate.NewPredicateFuncs(func(object client.Object) bool { return object.GetLabels()["task"] != "" })
	wakes := func(_ context.Context, secret client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: secret.GetNamespace(), Name: secret.GetLabels()["wakes"]}}}
	}
	wakesLater := func(_ context.Context, e event.CreateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		key := client.ObjectKey{Namespace: e.Object.GetNamespace(), Name: e.Object.GetLabels()["later"]}
		log.Log.Info("waking later", "by", e.Object)
		queue.AddAfter(reconcile.Request{NamespacedName: key}, 100*time.Millisecond)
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
		metrics.Registry.MustRegister(prometheus.NewCounterVec(prometheus.CounterOpts{Name: "tasks_total"}, []string{"task"}))
	}
	return controller.Complete(tasks{mgr})
}

type tasks struct{ manager.Manager }

func (t tasks) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var task corev1.ConfigMap
	if err := t.GetClient().Get(ctx, request.NamespacedName, &task); err != nil || task.Data["result"] != "" {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	switch task.Labels["task"] {
	case "calls":
		task.Data = map[string]string{"result": strings.Join(calls(ctx, t, task.Namespace), "\n")}
	case "count":
		// One step a run, so each needs the last one's write to wake it.
		if task.Data = map[string]string{"steps": task.Data["steps"] + "x"}; task.Data["steps"] == "xxx" {
			task.Data["result"] = "counted"
		}
	case "fetch":
		response, err := http.Post(os.Getenv("URL"), "text/plain", strings.NewReader("ping"))
		if err != nil {
			return reconcile.Result{}, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		task.Data = map[string]string{"result": fmt.Sprint(response.Status, " ", response.Header.Get("Content-Length"), " ", string(body), " ", err)}
	case "stop":
		return reconcile.Result{}, reconcile.TerminalError(errors.New("for good"))
	case "panic":
		task.Data["no map"] = ""
	default:
		task.Data = map[string]string{"result": "woken"}
	}
	return reconcile.Result{}, t.GetClient().Update(ctx, &task)
}

// +kubebuilder:webhook:path=/mutate--v1-limitrange,mutating=true,failurePolicy=fail,sideEffects=None,groups="",resources=limitranges,verbs=create,versions=v1,name=m.example.com,admissionReviewVersions=v1
// +kubebuilder:webhook:path=/validate--v1-limitrange,mutating=false,failurePolicy=fail,sideEffects=None,groups="",resources=limitranges,verbs=create,versions=v1,name=v.example.com,admissionReviewVersions=v1

// SetupWebhooks labels each new LimitRange, and refuses one that is named "bad".
func SetupWebhooks(mgr manager.Manager) error {
	return builder.WebhookManagedBy(mgr, &corev1.LimitRange{}).WithDefaulter(hooks{}).WithValidator(hooks{}).Complete()
}

type hooks struct {
	admission.Validator[*corev1.LimitRange]
}

func (hooks) Default(ctx context.Context, limits *corev1.LimitRange) error {
	request, err := admission.RequestFromContext(ctx)
	limits.Labels = map[string]string{"operation": string(request.Operation)}
	return err
}

func (hooks) ValidateCreate(_ context.Context, limits *corev1.LimitRange) (admission.Warnings, error) {
	if limits.Name != "bad" {
		return nil, nil
	}
	cause := field.Invalid(field.NewPath("metadata", "name"), limits.Name, "choose another")
	return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "LimitRange"}, limits.Name, field.ErrorList{cause})
}
