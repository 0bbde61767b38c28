package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand"
	randv2 "math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

var (
	runs     = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "task_runs"}, []string{"class"})
	size     = prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "task_size"}, []string{"task"})
	sizes    = prometheus.NewHistogram(prometheus.HistogramOpts{Name: "task_sizes", Buckets: []float64{2, 10}})
	inFlight = prometheus.NewGauge(prometheus.GaugeOpts{Name: "tasks_in_flight"})

	seeded   = rand.New(rand.NewSource(time.Now().UnixNano()))
	seededV2 = randv2.New(randv2.NewPCG(1, 2))
	streamed = randv2.NewChaCha8([32]byte{})
	lastTask string
)

// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list;watch

// tasks does what a ConfigMap's label "task" says, and writes the result into it.
type tasks struct {
	manager.Manager
	second client.Reader
	seen   map[string]bool
}

func (t *tasks) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var task corev1.ConfigMap
	err := t.GetClient().Get(ctx, request.NamespacedName, &task)
	if err != nil || task.Data["result"] != "" {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	result := "woken"
	switch task.Labels["task"] {
	case "calls":
		result = strings.Join(calls(ctx, t, t.second, task.Namespace), "\n")
	case "count":
		// One step a run, so each needs the last one's write to wake it.
		if task.Data = map[string]string{"steps": task.Data["steps"] + "x"}; task.Data["steps"] != "xxx" {
			return reconcile.Result{}, t.GetClient().Update(ctx, &task)
		}
		result = "counted"
	case "slow":
		began := time.Now()
		time.Sleep(200 * time.Millisecond)
		result = fmt.Sprint(began.UnixMilli(), " ", time.Now().UnixMilli())
	case "namespaces":
		var all corev1.NamespaceList
		err = t.GetClient().List(ctx, &all)
		for _, namespace := range all.Items {
			result += " " + namespace.Name
		}
	case "env":
		result = os.Getenv(task.Data["name"])
	case "fetch":
		result, err = fetch(http.DefaultClient, task.Data["url"])
	case "fetch-by-tcp":
		dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, task.Data["address"])
		}
		result, err = fetch(&http.Client{Transport: &http.Transport{DialContext: dial}}, "http://other.invalid")
	case "exec":
		result, err = execute(ctx, t.GetConfig(), task.Namespace)
	case "random":
		result = fmt.Sprintln(rand.Int63(), randv2.Int64(), seeded.Int63(), seededV2.Int64(), streamed.Uint64(), utilrand.String(12), uuid.NewUUID())
	case "measure":
		runs.WithLabelValues("any").Add(2)
		size.WithLabelValues(task.Name).Set(7)
		for _, value := range []float64{1, 3, 4, 50} {
			sizes.Observe(value)
		}
	case "remember":
		t.seen[task.Name], lastTask = true, task.Name
		inFlight.Inc()
		go time.Sleep(time.Hour)
	case "protobuf":
		copied := any(runtime.Object(&corev1.Pod{}).DeepCopyObject()).(interface{ Marshal() ([]byte, error) })
		_, err = copied.Marshal()
	case "requeue":
		return reconcile.Result{Requeue: true}, nil
	case "stop":
		err = reconcile.TerminalError(errors.New("for good"))
	case "panic":
		task.Data["no map"] = lastTask
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	task.Data = map[string]string{"result": result}
	return reconcile.Result{}, t.GetClient().Update(ctx, &task)
}

func fetch(client *http.Client, url string) (string, error) {
	response, err := client.Post(url, "text/plain", strings.NewReader(strings.Repeat("ping", 50_000)))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.Status, " ", response.Header.Get("Content-Length"), " ", strings.Count(string(body), "ping")), err
}
