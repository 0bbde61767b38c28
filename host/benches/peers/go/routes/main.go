// Does the job of examples/ingress-routes for one class with controller-runtime, for the benchmark to compare the host
// with. It follows the kubebuilder book, except that it has 16 workers as the other contenders do.
package main

import (
	"flag"
	"fmt"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	class := flag.String("class", "", "the ingress class")
	address := flag.String("address", "", "the IP address to publish")
	namespace := flag.String("namespace", "default", "the namespace of the Lease")
	metrics := flag.String("metrics-address", "0", "where to serve metrics, as HOST:PORT")
	flag.Parse()
	if err := run(*class, *address, *namespace, *metrics); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(class, address, namespace, metrics string) error {
	ctrl.SetLogger(zap.New())
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Metrics:                       metricsserver.Options{BindAddress: metrics},
		LeaderElection:                true,
		LeaderElectionID:              "routes-" + class,
		LeaderElectionNamespace:       namespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	reconciler := &routesReconciler{Client: manager.GetClient(), class: class, address: address}
	if err := reconciler.setUp(ctx, manager); err != nil {
		return err
	}
	return manager.Start(ctx)
}
