//go:build wasip1

package oarlock

// One request for a resource, as calls of the host.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
)

type apiRequest struct {
	*kind
	method, namespace, name, subresource string
	header                               http.Header
	query                                url.Values
	body                                 []byte
}

const success = `{"apiVersion":"v1","kind":"Status","status":"Success"}`

func (r *apiRequest) answer() (string, error) {
	switch {
	case r.query.Get("watch") == "true":
		return "", unsupported("a watch of its own; use the builder's Watches")
	case strings.Contains(r.header.Get("Content-Type"), "protobuf"):
		return "", unsupported("protobuf; leave the ContentType of the manager's config as it is")
	case r.method == http.MethodDelete:
		return success, r.delete()
	case r.method != http.MethodGet:
		return r.write()
	case r.name == "":
		return r.list()
	case r.subresource == "log":
		return r.log()
	}
	text, options := "", object{"from": freshest(), "managedFields": true, "subresource": r.subresource}
	exists, refusal := hostGet(r.target(r.namespace, r.name), encode(options), func(found []byte) { text = string(found) })
	if refusal == nil && !exists {
		refusal = &hostError{reason: notFound}
	}
	return text, refusal.clientError(r.kind, r.name)
}

// Event handlers and webhooks can read only the host's cache.
func freshest() string {
	if stage == reconciling {
		return "live"
	}
	return "default"
}

func (r *apiRequest) log() (string, error) {
	options := object{}
	for name := range r.query {
		switch value := r.query.Get(name); name {
		case "container":
			options[name] = value
		case "previous", "sinceSeconds", "tailLines":
			options[name] = json.RawMessage(value)
		case "timeout":
		default:
			return "", unsupported("the option " + name + " of a pod's log")
		}
	}
	text, failure := hostPodLog(r.target(r.namespace, r.name), encode(options))
	return text, failure.clientError(r.kind, r.name)
}

func namesOf(text []byte) types.NamespacedName {
	var named struct{ Metadata types.NamespacedName }
	// What is no object has no names, and the host says what is wrong with it.
	_ = json.Unmarshal(text, &named)
	return named.Metadata
}

// objects returns those that match, by namespace and then name.
func (r *apiRequest) objects() (objects []string, err error) {
	selector, err := fields.ParseSelector(r.query.Get("fieldSelector"))
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	options := listOptions(r.namespace, freshest())
	options["selector"] = r.query.Get("labelSelector")
	// A token is the names of the last object on the page before.
	namespace, name, isContinued := strings.Cut(r.query.Get("continue"), "/")
	isLater := func(text []byte) bool {
		names := namesOf(text)
		return cmp.Or(cmp.Compare(names.Namespace, namespace), cmp.Compare(names.Name, name)) > 0
	}
	failure := hostList(r.target("", ""), encode(options), func(text []byte) {
		if (!isContinued || isLater(text)) && matchesFields(text, selector) {
			objects = append(objects, string(text))
		}
	})
	return objects, failure.clientError(r.kind, "")
}

func (r *apiRequest) list() (string, error) {
	objects, failure := r.objects()
	var metadata metav1.ListMeta
	if limit, _ := strconv.Atoi(r.query.Get("limit")); limit > 0 && limit < len(objects) {
		metadata.Continue, metadata.RemainingItemCount = namesOf([]byte(objects[limit-1])).String(), new(int64(len(objects)-limit))
		objects = objects[:limit]
	}
	const list = `{"apiVersion":%q,"kind":"%sList","metadata":%s,"items":[%s]}`
	return fmt.Sprintf(list, r.GroupVersion(), r.Kind, encode(metadata), strings.Join(objects, ",")), failure
}

// See wit/schemas/write-options.json.
type writeOptions struct {
	Subresource     string `json:"subresource"`
	FieldManager    string `json:"fieldManager,omitempty"`
	FieldValidation string `json:"fieldValidation,omitempty"`
	DryRun          bool   `json:"dryRun"`
	Unforced        bool   `json:"unforced"`
	Unpinned        bool   `json:"unpinned"`
	ManagedFields   bool   `json:"managedFields"`
}

var patchMethods = map[types.PatchType]writeMethod{
	types.MergePatchType: mergePatch, types.StrategicMergePatchType: strategicPatch,
	types.JSONPatchType: jsonPatch, types.ApplyPatchType: apply,
}

// write is pinned only by the resourceVersion in its body, and has the field manager that it would have natively.
func (r *apiRequest) write() (string, error) {
	program, _, _ := strings.Cut(r.header.Get("User-Agent"), "/")
	options := writeOptions{
		Subresource: r.subresource, FieldManager: cmp.Or(r.query.Get("fieldManager"), program),
		FieldValidation: r.query.Get("fieldValidation"), DryRun: r.query.Has("dryRun"), Unpinned: true, ManagedFields: true,
	}
	how, isKnown := patchMethods[types.PatchType(r.header.Get("Content-Type"))]
	switch {
	case r.method == http.MethodPut:
		how = update
	case r.method == http.MethodPost:
		if how = create; r.name == "" {
			r.name = namesOf(r.body).Name
		}
	case !isKnown:
		return "", unsupported("a patch of the type " + r.header.Get("Content-Type"))
	case how == apply:
		body, err := yaml.ToJSON(r.body)
		if err != nil {
			return "", apierrors.NewBadRequest(err.Error())
		}
		r.body, options.Unforced = body, r.query.Get("force") != "true"
	}
	text, failure := hostWrite(how, r.target(r.namespace, r.name), validText(string(r.body)), encode(options))
	return text, failure.clientError(r.kind, r.name)
}

func (r *apiRequest) delete() error {
	var given metav1.DeleteOptions
	if err := json.Unmarshal(r.body, &given); err != nil && len(r.body) > 0 {
		return apierrors.NewBadRequest(err.Error())
	}
	options := object{"unpinned": true, "gracePeriodSeconds": given.GracePeriodSeconds, "dryRun": len(given.DryRun) > 0}
	//lint:ignore SA1019 Operators still set it.
	orphans := given.OrphanDependents
	if given.PropagationPolicy != nil {
		options["propagation"] = given.PropagationPolicy
	} else if orphans != nil {
		options["propagation"] = map[bool]string{true: "Orphan", false: "Background"}[*orphans]
	} else if r.Group == "batch" && r.Kind == "Job" || r.Group == "" && r.Kind == "ReplicationController" {
		// The API server's default for these two.
		options["propagation"] = metav1.DeletePropagationOrphan
	}
	if given.Preconditions != nil {
		options["uid"], options["resourceVersion"] = given.Preconditions.UID, given.Preconditions.ResourceVersion
	}
	if r.name != "" {
		// To the host, deleting what its cache lacks is no failure. This read also brings the cache up to date.
		exists, failure := hostGet(r.target(r.namespace, r.name), `{"from": "live"}`, func([]byte) {})
		if failure == nil && !exists {
			return (&hostError{reason: notFound}).clientError(r.kind, r.name)
		}
		return hostDelete(r.target(r.namespace, r.name), encode(options)).clientError(r.kind, r.name)
	}
	if r.isServed() && r.namespaced && r.namespace == "" {
		return apierrors.NewMethodNotSupported(r.GroupVersion().WithResource(r.plural).GroupResource(), "deletecollection")
	}
	objects, failure := r.objects()
	for _, text := range objects {
		names := namesOf([]byte(text))
		if refusal := hostDelete(r.target(names.Namespace, names.Name), encode(options)); refusal != nil {
			return refusal.clientError(r.kind, names.Name)
		}
	}
	return failure
}
