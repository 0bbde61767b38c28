// A stand-in for the kubelet's streaming endpoint, for the API server to pass exec and log requests on to.
//
// It runs each command on this machine. The log of a container is the file NAMESPACE_POD_CONTAINER in the current folder.
// The streams are served by the library that container runtimes use.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"
)

type executor struct{}

func (executor) ExecInContainer(ctx context.Context, _, _, container string, words []string, in io.Reader, out, errOut io.WriteCloser, _ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration) error {
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Stdin, command.Stdout, command.Stderr = in, out, errOut
	command.Env = append(os.Environ(), "CONTAINER="+container)
	err := command.Run()
	if exited := (*exec.ExitError)(nil); errors.As(err, &exited) {
		return utilexec.CodeExitError{Err: err, Code: exited.ExitCode()}
	}
	return err
}

func serveExec(w http.ResponseWriter, r *http.Request) {
	options, err := remotecommand.NewOptions(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	remotecommand.ServeExec(w, r, executor{}, r.PathValue("pod"), "", r.PathValue("container"), r.URL.Query()["command"],
		options, time.Minute, time.Minute, remotecommand.SupportedStreamingProtocols)
}

func serveLog(w http.ResponseWriter, r *http.Request) {
	log, err := os.ReadFile(r.PathValue("namespace") + "_" + r.PathValue("pod") + "_" + r.PathValue("container"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	lines := slices.Collect(strings.Lines(string(log)))
	if tail, err := strconv.Atoi(r.FormValue("tailLines")); err == nil {
		lines = lines[max(0, len(lines)-tail):]
	}
	_, _ = io.WriteString(w, strings.Join(lines, ""))
}

func main() {
	routes := http.NewServeMux()
	routes.HandleFunc("/exec/{namespace}/{pod}/{container}", serveExec)
	routes.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", serveLog)
	fmt.Println(httptest.NewTLSServer(routes).Listener.Addr())
	select {}
}
