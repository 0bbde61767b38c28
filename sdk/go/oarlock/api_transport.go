//go:build wasip1

package oarlock

// The API server, as every client of client-go sees it, over the host's calls.

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const apiHost = "oarlock.invalid"

type apiTransport struct{}

func (apiTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := readBody(request)
	if err != nil {
		return nil, err
	} else if err := request.Context().Err(); err != nil {
		return nil, err
	} else if running == nil {
		return nil, errors.New("a module can't reach the cluster in its setup")
	}
	text, failure := running.kinds.answer(request, body)
	code := http.StatusOK
	if refusal := (*apierrors.StatusError)(nil); errors.As(failure, &refusal) {
		status := refusal.ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		text, code = encode(status), int(status.Code)
	} else if failure != nil {
		return nil, failure
	}
	return response(request, code, http.Header{"Content-Type": {runtime.ContentTypeJSON}}, text), nil
}

func (ks *kinds) answer(request *http.Request, body []byte) (string, error) {
	steps := strings.Split(strings.Trim(request.URL.Path, "/"), "/")
	if steps[0] == "api" {
		steps = slices.Insert(steps, 1, "")
	} else if steps[0] != "apis" {
		return "", unsupported("the path " + request.URL.Path)
	}
	if len(steps) < 4 {
		return ks.discovery(request.URL.Path)
	}
	r, failure := ks.parse(schema.GroupVersion{Group: steps[1], Version: steps[2]}, steps[3:])
	if failure != nil {
		return "", failure
	}
	r.method, r.header, r.query, r.body = request.Method, request.Header, request.URL.Query(), body
	text, failure := r.answer()
	return asAccepted(request, text), failure
}

// asAccepted renames an object or a list for the client that asks for only metadata.
func asAccepted(request *http.Request, text string) string {
	_, wanted, asks := strings.Cut(request.Header.Get("Accept"), ";as=")
	var top map[string]json.RawMessage
	if !asks || json.Unmarshal([]byte(text), &top) != nil {
		return text
	}
	name, _, _ := strings.Cut(wanted, ";")
	return encode(object{"apiVersion": "meta.k8s.io/v1", "kind": name, "metadata": top["metadata"], "items": top["items"]})
}

// parse takes the steps of a path after its version.
func (ks *kinds) parse(version schema.GroupVersion, steps []string) (r *apiRequest, err error) {
	r = &apiRequest{}
	if steps[0] == "namespaces" && len(steps) > 2 && !slices.Contains([]string{"status", "finalize"}, steps[2]) {
		r.namespace, steps = steps[1], steps[2:]
	}
	steps = append(steps, "", "")
	r.name, r.subresource = steps[1], steps[2]
	if k := first(ks.all, func(k *kind) bool { return k.GroupVersion() == version && k.plural == steps[0] }); k != nil {
		r.kind, err = ks.use(k.GroupVersionKind)
	} else {
		err = errors.New("the scheme lacks its type; name its kind with oarlock.Use in the entry point")
	}
	if err != nil && !meta.IsNoMatchError(err) {
		err = apierrors.NewForbidden(version.WithResource(steps[0]).GroupResource(), r.name, err)
	}
	return r, err
}
