// The conformance operator on controller-runtime's own manager, with a cache that leaves some objects out.
package main

import (
	"flag"
	"log"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"oarlock.dev/sdk/conformance"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	namespace := flag.String("namespace", "", "Where to work.")
	flag.Parse()
	visible, err := labels.Parse("!hidden")
	utilruntime.Must(err)
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{*namespace: {}},
			DefaultTransform:  cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.ConfigMap{}: {Label: visible, Field: fields.OneTermNotEqualSelector("metadata.name", "unseen")},
			},
		},
		Metrics: server.Options{BindAddress: "0"},
	})
	utilruntime.Must(err)
	utilruntime.Must(conformance.Setup(mgr))
	log.Fatal(mgr.Start(ctrl.SetupSignalHandler()))
}
