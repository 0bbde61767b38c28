//go:build wasip1

package oarlock

// Commands in pods. `oarlock build` adds this file only to a project that uses remotecommand, which needs further modules.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
)

func init() {
	keptAlive = append(keptAlive, newSPDYExecutor, newWebSocketExecutor)
}

// `oarlock build` puts these two in the place of remotecommand's.

func newSPDYExecutor(_ *rest.Config, _ string, address *url.URL) (remotecommand.Executor, error) {
	return executor{address}, nil
}

func newWebSocketExecutor(_ *rest.Config, _, address string) (remotecommand.Executor, error) {
	parsed, err := url.Parse(address)
	return executor{parsed}, err
}

type executor struct{ address *url.URL }

func (e executor) Stream(streams remotecommand.StreamOptions) error {
	return e.StreamWithContext(context.Background(), streams)
}

// StreamWithContext reads all of the input first, and writes the output once the command has ended.
func (e executor) StreamWithContext(ctx context.Context, streams remotecommand.StreamOptions) error {
	r, err := running.kinds.parse(schema.GroupVersion{Version: "v1"}, strings.Split(strings.TrimPrefix(e.address.Path, "/api/v1/"), "/"))
	if err != nil {
		return err
	} else if r.subresource != "exec" || streams.Tty {
		return unsupported("a terminal, or attach")
	}
	var input []byte
	if streams.Stdin != nil {
		if input, err = io.ReadAll(streams.Stdin); err != nil {
			return err
		}
	}
	query, options := e.address.Query(), object{}
	if query.Has("container") {
		options["container"] = query.Get("container")
	}
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		options["timeoutMs"] = max(time.Until(deadline).Milliseconds(), 0)
	}
	ended, failure := hostExec(r.target(r.namespace, r.name), query["command"], string(input), encode(options))
	if failure != nil {
		return failure.clientError(r.kind, r.name)
	}
	_, outErr := io.WriteString(cmp.Or(streams.Stdout, io.Discard), ended.stdout)
	_, errErr := io.WriteString(cmp.Or(streams.Stderr, io.Discard), ended.stderr)
	if ended.code != 0 {
		return exec.CodeExitError{Err: fmt.Errorf("command terminated with exit code %d", ended.code), Code: ended.code}
	}
	return errors.Join(outErr, errErr)
}
