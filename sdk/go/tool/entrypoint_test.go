package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func entryPointOf(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "main.go")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return string(entryPoint(path, "example.com/sdk"))
}

const native = `package main

import (
	"flag"
	"os"
	"strings"

	ctrl "sigs.k8s.io/controller-runtime"
)

func serve(options *ctrl.Options) {
	address := "Metrics"
	server := metrics.Options{BindAddress: address}
	options.Metrics = server
}

func main() {
	var err error
	var probe, image string
	flag.StringVar(&probe, "probe", "", "")
	flag.StringVar(&image, "image", "", "")
	flag.Parse()
	probe = strings.ToLower(probe)
	options := ctrl.Options{HealthProbeBindAddress: probe, LeaderElection: true, Cache: ownCache}
	if probe != "" {
		options.Metrics.BindAddress = probe
	}
	err = check()
	if err != nil {
		os.Exit(1)
	}
	gates := newGates()
	gates.Apply()
	defer gates.Close()
	ctx := ctrl.SetupSignalHandler()
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	add(ctx, manager, image)
	if hasWebhooks {
		addWebhooks(manager)
		if err := manager.AddReadyzCheck("webhook", started); err != nil {
			os.Exit(3)
		}
	}
	if err := manager.Start(ctx); err != nil {
		os.Exit(2)
	}
	flush()
}
`

func TestTheSetupHasWhatTheControllersNeedAndNothingOfTheHosts(t *testing.T) {
	made := entryPointOf(t, native)
	for _, kept := range []string{`"image"`, "flag.Parse()", "Cache: ownCache", "var err error", "os.Exit(1)", "addWebhooks(", "gates.Apply()", `"context"`, "oarlock.NewManager(oarlock.Config(), options)"} {
		if !strings.Contains(made, kept) {
			t.Errorf("%s is not in:\n%s", kept, made)
		}
	}
	for _, dropped := range []string{`"probe"`, `"strings"`, "LeaderElection", "Start(", "Readyz", "Close", "flush", "Metrics", "SignalHandler"} {
		if strings.Contains(made, dropped) {
			t.Errorf("%s is in:\n%s", dropped, made)
		}
	}
	if saved := entryPointOf(t, "\ufeff"+strings.ReplaceAll(native, "\n", "\r\n")); saved != made {
		t.Errorf("with CRLF and a byte-order mark, it is:\n%s", saved)
	}
}

func TestAMainThatMakesNoManagerGetsASkeleton(t *testing.T) {
	if made := entryPointOf(t, "package main\nfunc main() { run() }"); !strings.Contains(made, "// Add your types") {
		t.Error(made)
	}
}
