//go:build wasip1

package oarlock

// The API server, as every client of client-go sees it, over the host's calls.

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
)

type apiTransport struct{ kinds *kinds }

type apiRequest struct {
	*kind
	namespace, name, subresource string
	query                        url.Values
	body                         []byte
}

const success = `{"apiVersion":"v1","kind":"Status","status":"Success"}`

func (t apiTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := readBody(request)
	if err != nil {
		return nil, err
	}
	text, failure := t.answer(request, body)
	code := http.StatusOK
	if refusal := (*apierrors.StatusError)(nil); errors.As(failure, &refusal) {
		status := refusal.ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		text, code = encode(status), int(status.Code)
	} else if failure != nil {
		return nil, failure
	}
	return response(request, code, http.Header{"Content-Type": {"application/json"}}, text), nil
}

func unsupported(what string) error {
	return apierrors.NewBadRequest("a module can't use " + what)
}

func (t apiTransport) answer(request *http.Request, body []byte) (string, error) {
	r, failure := t.parse(request.URL)
	if failure != nil {
		return "", failure
	}
	r.body = body
	switch {
	case r.query.Has("dryRun"):
		return "", unsupported("a dry run")
	case r.query.Get("watch") == "true":
		return "", unsupported("a watch of its own; use the builder's Watches")
	case request.Method == http.MethodDelete:
		return success, r.delete()
	case request.Method != http.MethodGet:
		text, failure := r.write(request.Method, types.PatchType(request.Header.Get("Content-Type")))
		return asAccepted(request, text), failure
	case r.name == "":
		objects, failure := r.objects()
		return asAccepted(request, r.list(objects)), failure
	}
	options := object{"from": "live", "managedFields": true, "subresource": r.subresource}
	text, refusal := hostGet(r.target(r.namespace, r.name), encode(options))
	if refusal == nil && text == "" {
		refusal = &hostError{reason: notFound}
	}
	return asAccepted(request, text), refusal.clientError(r.kind, r.name)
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

func (t apiTransport) parse(address *url.URL) (*apiRequest, error) {
	steps := strings.Split(strings.Trim(address.Path, "/"), "/")
	if steps[0] == "api" {
		steps = slices.Insert(steps, 1, "")
	}
	if len(steps) < 4 {
		return nil, unsupported("discovery, or the path " + address.Path)
	}
	version, r := schema.GroupVersion{Group: steps[1], Version: steps[2]}, &apiRequest{query: address.Query()}
	steps = steps[3:]
	if steps[0] == "namespaces" && len(steps) > 2 && !slices.Contains([]string{"status", "finalize"}, steps[2]) {
		r.namespace, steps = steps[1], steps[2:]
	}
	steps = append(steps, "", "")
	r.name, r.subresource = steps[1], steps[2]
	if r.kind = first(t.kinds.all, func(k *kind) bool { return k.GroupVersion() == version && k.plural == steps[0] }); r.kind == nil {
		cause := errors.New("no role in config/rbac names it, or the scheme lacks its type")
		return nil, apierrors.NewForbidden(version.WithResource(steps[0]).GroupResource(), r.name, cause)
	}
	return r, nil
}

type named struct {
	Metadata struct{ Namespace, Name string }
}

func namesOf(text []byte) named {
	var names named
	// What is no object has no names, and the host says what is wrong with it.
	_ = json.Unmarshal(text, &names)
	return names
}

// objects returns a whole list in one page, as the API server may.
func (r *apiRequest) objects() ([]string, error) {
	selector, err := fields.ParseSelector(r.query.Get("fieldSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	for _, requirement := range selector.Requirements() {
		if requirement.Field != "metadata.name" && requirement.Field != "metadata.namespace" {
			return nil, unsupported("the API server to select by " + requirement.Field + "; use an index and the cache")
		}
	}
	objects, failure := hostList(r.target("", ""), listOptions(r.namespace, r.query.Get("labelSelector"), "live"))
	isOther := func(text string) bool {
		names := namesOf([]byte(text)).Metadata
		return !selector.Matches(fields.Set{"metadata.name": names.Name, "metadata.namespace": names.Namespace})
	}
	if !selector.Empty() {
		objects = slices.DeleteFunc(objects, isOther)
	}
	return objects, failure.clientError(r.kind, "")
}

// write is pinned only by the resourceVersion in its body, as it would be natively.
func (r *apiRequest) write(method string, patchType types.PatchType) (string, error) {
	options := object{"subresource": r.subresource, "unpinned": true}
	if owner := r.query.Get("fieldManager"); owner != "" {
		options["manager"] = managerSuffix(owner)
	}
	how, isKnown := map[types.PatchType]writeMethod{
		types.MergePatchType: mergePatch, types.StrategicMergePatchType: strategicPatch,
		types.JSONPatchType: jsonPatch, types.ApplyPatchType: apply,
	}[patchType]
	switch {
	case method == http.MethodPut:
		how = update
	case method == http.MethodPost:
		if how = create; r.name == "" {
			r.name = namesOf(r.body).Metadata.Name
		}
	case !isKnown:
		return "", unsupported("a patch of the type " + string(patchType))
	case how == apply:
		body, err := yaml.ToJSON(r.body)
		if err != nil {
			return "", apierrors.NewBadRequest(err.Error())
		}
		r.body, options["unforced"] = body, r.query.Get("force") != "true"
	}
	text, failure := hostWrite(how, r.target(r.namespace, r.name), validText(string(r.body)), encode(options))
	return text, failure.clientError(r.kind, r.name)
}

// Two owners that got the same suffix would remove each other's fields.
func managerSuffix(owner string) string {
	if dnsLabel(owner, 32) == owner {
		return owner
	}
	hash := sha256.Sum256([]byte(owner))
	return dnsLabel(fmt.Sprintf("%s-%x", dnsLabel(owner, 19), hash[:6]), 32)
}

func (r *apiRequest) delete() error {
	var given metav1.DeleteOptions
	if err := json.Unmarshal(r.body, &given); err != nil && len(r.body) > 0 {
		return apierrors.NewBadRequest(err.Error())
	} else if len(given.DryRun) > 0 {
		return unsupported("a dry run")
	}
	options := object{"unpinned": true, "gracePeriodSeconds": given.GracePeriodSeconds}
	if given.PropagationPolicy != nil {
		options["propagation"] = given.PropagationPolicy
	} else if r.Group == "batch" && r.Kind == "Job" || r.Group == "" && r.Kind == "ReplicationController" {
		// The API server's default for these two.
		options["propagation"] = metav1.DeletePropagationOrphan
	}
	if given.Preconditions != nil {
		options["uid"], options["resourceVersion"] = given.Preconditions.UID, given.Preconditions.ResourceVersion
	}
	if r.name != "" {
		// To the host, deleting what its cache lacks is no failure. This read also brings the cache up to date.
		text, failure := hostGet(r.target(r.namespace, r.name), `{"from": "live"}`)
		if failure == nil && text == "" {
			return (&hostError{reason: notFound}).clientError(r.kind, r.name)
		}
		return hostDelete(r.target(r.namespace, r.name), encode(options)).clientError(r.kind, r.name)
	}
	objects, failure := r.objects()
	for _, text := range objects {
		names := namesOf([]byte(text)).Metadata
		if refusal := hostDelete(r.target(names.Namespace, names.Name), encode(options)); refusal != nil {
			return refusal.clientError(r.kind, names.Name)
		}
	}
	return failure
}

// clientError returns the error that a native client would give. It is nil if e is.
func (e *hostError) clientError(k *kind, name string) error {
	if e == nil {
		return nil
	}
	resource := schema.GroupResource{Group: k.Group, Resource: k.plural}
	if e.reason == notServed {
		return &meta.NoKindMatchError{GroupKind: k.GroupKind(), SearchedVersions: []string{k.Version}}
	} else if e.reason == notFound && e.code == 0 {
		return apierrors.NewNotFound(resource, name)
	}
	code := e.code
	if code == 0 {
		code = map[int]int{conflict: 409, forbidden: 403, invalid: 400, unavailable: 503}[e.reason]
	}
	failure := apierrors.NewGenericServerResponse(max(code, 400), "", resource, name, "", 0, false)
	failure.ErrStatus.Message = e.message
	if e.reason == alreadyExists {
		failure.ErrStatus.Reason = metav1.StatusReasonAlreadyExists
	}
	if e.code != 0 {
		// Details that can't be read leave those of the generic error.
		_ = json.Unmarshal([]byte(e.details), &failure.ErrStatus.Details)
	}
	return failure
}

func readBody(request *http.Request) ([]byte, error) {
	if request.Body == nil {
		return nil, nil
	}
	defer request.Body.Close()
	return io.ReadAll(request.Body)
}

func response(request *http.Request, code int, header http.Header, body string) *http.Response {
	return &http.Response{
		Request: request, StatusCode: code, Status: fmt.Sprint(code, " ", http.StatusText(code)), Header: header,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
	}
}
