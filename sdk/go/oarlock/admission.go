//go:build wasip1

package oarlock

// Admission webhooks: the handlers that the setup registers, behind the host's reviews.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// A route is one resource of a webhook in config/webhook.
type route struct {
	Path, Type, Group, Version, Plural, Subresource string
	Operations                                      []string
	ObjectSelector                                  *metav1.LabelSelector
}

// A webhookServer has just the methods that a setup uses.
type webhookServer struct {
	webhook.Server
	op *operator
}

func (op *operator) GetWebhookServer() webhook.Server { return webhookServer{op: op} }

func (s webhookServer) WebhookMux() *http.ServeMux { return s.op.mux }

func (s webhookServer) Register(path string, handler http.Handler) {
	s.op.mux.Handle(path, handler)
	if hook, isAdmission := handler.(*admission.Webhook); isAdmission {
		s.op.webhooks[path] = hook
	} else {
		_ = s.op.refuse("%s is no admission webhook, and conversions in Go are not supported; leave it out of the setup", path)
	}
}

func (op *operator) routeKind(r route) *kind {
	return first(op.kinds.known, func(k *kind) bool { return k.Group == r.Group && k.Version == r.Version && k.plural == r.Plural })
}

func (op *operator) declareWebhooks() ([]object, error) {
	declared := []object{}
	for _, path := range slices.Sorted(maps.Keys(op.webhooks)) {
		count := len(declared)
		for _, r := range op.kinds.routes {
			if r.Path != path {
				continue
			}
			k := op.routeKind(r)
			if k == nil {
				return nil, fmt.Errorf("the webhook %s is for %s at %s, whose type the scheme lacks", path, r.Plural, r.Version)
			}
			hook := kindObject(k.GroupVersionKind)
			hook["type"], hook["subresource"], hook["operations"] = r.Type, r.Subresource, r.Operations
			if r.ObjectSelector != nil {
				selector, err := metav1.LabelSelectorAsSelector(r.ObjectSelector)
				if err != nil {
					return nil, fmt.Errorf("the webhook %s: %w", path, err)
				}
				hook["selector"] = selector.String()
			}
			declared = append(declared, hook)
		}
		if len(declared) == count {
			return nil, fmt.Errorf("config/webhook does not have the webhook %s; add its marker, and run `make manifests`", path)
		}
	}
	return declared, nil
}

// See wit/schemas/review-request.json.
type reviewRequest struct {
	Type, APIVersion, Kind, Subresource string
	Admission                           struct {
		Operation       admissionv1.Operation
		Namespace, Name string
		User            authenticationv1.UserInfo
		DryRun          bool
	}
}

func review(text, objectsText []byte) (any, error) {
	var asked reviewRequest
	var objects [2]runtime.RawExtension
	_, op, err := start(text)
	if err = errors.Join(err, json.Unmarshal(text, &asked), json.Unmarshal(objectsText, &objects)); err != nil {
		return nil, err
	}
	gvk, about := schema.FromAPIVersionAndKind(asked.APIVersion, asked.Kind), asked.Admission
	for _, r := range op.kinds.routes {
		k, hook := op.routeKind(r), op.webhooks[r.Path]
		if hook == nil || k == nil || k.GroupVersionKind != gvk || r.Type != asked.Type || r.Subresource != asked.Subresource {
			continue
		}
		request := admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
			Kind: metav1.GroupVersionKind(gvk), Resource: metav1.GroupVersionResource(k.GroupVersion().WithResource(k.plural)),
			SubResource: r.Subresource, Namespace: about.Namespace, Name: about.Name, Operation: about.Operation,
			UserInfo: about.User, DryRun: &about.DryRun, Object: objects[0], OldObject: objects[1],
		}}
		return verdict(request, hook.Handle(context.Background(), request))
	}
	return nil, fmt.Errorf("the setup has not added the %s webhook for %s", asked.Type, gvk.Kind)
}

// verdict returns wit/schemas/review-response.json.
func verdict(request admission.Request, response admission.Response) (object, error) {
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
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			all = append(all, object{"field": cause.Field, "message": cause.Message})
		}
	}
	if all == nil {
		all = []object{{"message": status.Message}}
	}
	return all
}
