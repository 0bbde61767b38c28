package conformance

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=pods/exec;pods/portforward;pods/log,verbs=get;list;create

// execute runs a command in the pod "db", and reads its log.
func execute(ctx context.Context, config *rest.Config, namespace string) (string, error) {
	core := kubernetes.NewForConfigOrDie(config).CoreV1()
	options := &corev1.PodExecOptions{Container: "side", Command: []string{"sh", "-c", "cat; echo $CONTAINER >&2; exit 3"}, Stdin: true, Stdout: true, Stderr: true}
	request := core.RESTClient().Post().Namespace(namespace).Resource("pods").Name("db").SubResource("exec").VersionedParams(options, scheme.ParameterCodec)
	executor, err := remotecommand.NewSPDYExecutor(config, "POST", request.URL())
	if err != nil {
		return "", err
	}
	var stdout, stderr strings.Builder
	ending := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: strings.NewReader("input"), Stdout: &stdout, Stderr: &stderr})
	log, err := core.Pods(namespace).GetLogs("db", &corev1.PodLogOptions{Container: "main", TailLines: new(int64(1))}).DoRaw(ctx)
	return fmt.Sprint(stdout.String(), " ", stderr.String(), ending, "\n", string(log)), err
}
