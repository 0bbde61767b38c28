// Serves the webhooks of examples/cronjob with controller-runtime, for the benchmark to compare the host with.
package main

import (
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

var groupVersion = schema.GroupVersion{Group: "examples.oarlock.dev", Version: "v1"}

func main() {
	address := flag.String("address", "127.0.0.1:9443", "where to listen, as HOST:PORT")
	certDir := flag.String("cert-dir", "", "the folder that has tls.crt and tls.key")
	flag.Parse()
	if err := serve(*address, *certDir); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func serve(address, certDir string) error {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("--address: %w", err)
	}
	// The server would take the port 0 to mean 9443.
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return fmt.Errorf("--address: the port %q is not from 1 to 65535", portText)
	}
	if certDir == "" {
		return errors.New("--cert-dir is required")
	}
	log.SetLogger(zap.New())
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(groupVersion, &CronJob{})

	server := webhook.NewServer(webhook.Options{Host: host, Port: int(port), CertDir: certDir})
	server.Register("/mutate", admission.WithDefaulter[*CronJob](scheme, defaulter{}))
	server.Register("/validate", admission.WithValidator[*CronJob](scheme, validator{}))
	return server.Start(signals.SetupSignalHandler())
}
