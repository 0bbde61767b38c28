// The conformance operator on controller-runtime's own manager. Its argument is the namespace to work in.
package main

import (
	"log"
	"os"

	"oarlock.dev/sdk/conformance"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{os.Args[1]: {}}},
		Metrics: server.Options{BindAddress: "0"},
	})
	if err == nil {
		err = conformance.Setup(mgr)
	}
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	log.Fatal(err)
}
