//go:build wasip1

package oarlock

// Admission webhooks.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// A route is one resource of a webhook in config/webhook.
type route struct {
	Path, Type, Group, Version, Plural, Subresource string
	Operations                                      []string
	ObjectSelector, NamespaceSelector               *metav1.LabelSelector
}

// The host has no namespace's labels at hand, but for its name.
func (r route) coversNamespace(name string) (bool, error) {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(r.NamespaceSelector, &metav1.LabelSelector{}))
	if err != nil {
		return false, err
	}
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if requirement.Key() != corev1.LabelMetadataName {
			return false, fmt.Errorf("a module can't select namespaces by %s; take that out, and set spec.namespaces", requirement.Key())
		}
	}
	return name == "" || selector.Matches(labels.Set{corev1.LabelMetadataName: name}), nil
}

func (op *operator) routeKind(r route) *kind {
	return first(op.kinds.all, func(k *kind) bool { return k.Group == r.Group && k.Version == r.Version && k.plural == r.Plural })
}

func (op *operator) declareAdmission(path string) (declared []object, err error) {
	for _, r := range op.kinds.Routes {
		if r.Path != path {
			continue
		}
		k := op.routeKind(r)
		if k == nil {
			return nil, fmt.Errorf("the webhook %s is for %s at %s, whose type the scheme lacks", path, r.Plural, r.Version)
		}
		hook := kindObject(k.GroupVersionKind)
		hook["type"], hook["subresource"], hook["operations"] = r.Type, r.Subresource, r.Operations
		if slices.Contains(r.Operations, "*") {
			hook["operations"] = []string{"CREATE", "UPDATE", "DELETE"}
		}
		if r.ObjectSelector != nil {
			selector, err := metav1.LabelSelectorAsSelector(r.ObjectSelector)
			if err != nil {
				return nil, fmt.Errorf("the webhook %s: %w", path, err)
			}
			hook["selector"] = selector.String()
		}
		if _, err := r.coversNamespace(""); err != nil {
			return nil, fmt.Errorf("the webhook %s: %w", path, err)
		}
		declared = append(declared, hook)
	}
	if declared == nil {
		return nil, fmt.Errorf("config/webhook does not have the webhook %s; add its marker and run `make manifests`, %s", path, orForgo(path))
	}
	return declared, nil
}

// admit takes the new object and the old one.
func (op *operator) admit(asked reviewRequest, objects []runtime.RawExtension) (object, error) {
	gvk, about := schema.FromAPIVersionAndKind(asked.APIVersion, asked.Kind), asked.Admission
	for _, r := range op.kinds.Routes {
		k := op.routeKind(r)
		if op.webhooks[r.Path] == nil || k == nil || k.GroupVersionKind != gvk || r.Type != asked.Type || r.Subresource != asked.Subresource {
			continue
		}
		if isCovered, err := r.coversNamespace(about.Namespace); !isCovered {
			return object{}, err
		}
		kind, resource := metav1.GroupVersionKind(gvk), metav1.GroupVersionResource(k.GroupVersion().WithResource(k.plural))
		request := admissionv1.AdmissionRequest{
			UID: uuid.NewUUID(), Kind: kind, RequestKind: &kind, Resource: resource, RequestResource: &resource,
			SubResource: r.Subresource, Namespace: about.Namespace, Name: about.Name, Operation: about.Operation,
			UserInfo: about.User, DryRun: &about.DryRun, Object: objects[0], OldObject: objects[1],
		}
		response, err := op.handle(r.Path, request)
		if err != nil {
			return nil, err
		}
		return verdict(request, response)
	}
	return nil, fmt.Errorf("the setup has not added the %s webhook for %s", asked.Type, gvk.Kind)
}

func (op *operator) handle(path string, request admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error) {
	// The usual handler needs no JSON around the objects.
	if hook, isUsual := op.webhooks[path].(*admission.Webhook); isUsual && hook.WithContextFunc == nil {
		return hook.Handle(op.baseContext, admission.Request{AdmissionRequest: request}).AdmissionResponse, nil
	}
	var answer struct{ Response admissionv1.AdmissionResponse }
	err := op.post(path, object{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}, &answer)
	return answer.Response, err
}

// verdict returns wit/schemas/review-response.json.
func verdict(request admissionv1.AdmissionRequest, response admissionv1.AdmissionResponse) (object, error) {
	answer := object{"warnings": append([]string{}, response.Warnings...)}
	if !response.Allowed {
		answer["errors"] = fieldErrors(response.Result)
	} else if len(response.Patch) > 0 {
		patch, err := jsonpatch.DecodePatch(response.Patch)
		if err != nil {
			return nil, err
		}
		after, err := patch.Apply(request.Object.Raw)
		if err != nil {
			return nil, err
		}
		answer["objects"] = []object{{"before": json.RawMessage(request.Object.Raw), "after": json.RawMessage(after)}}
	}
	return answer, nil
}

func fieldErrors(status *metav1.Status) (all []object) {
	if status == nil {
		status = &metav1.Status{Message: "denied"}
	} else if status.Details != nil {
		for _, cause := range status.Details.Causes {
			all = append(all, object{"field": cause.Field, "message": cause.Message})
		}
	}
	if all == nil {
		all = []object{{"message": status.Message}}
	}
	return all
}
