//go:build wasip1

package oarlock

// The webhooks that the setup registers, behind the host's reviews.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// A webhookServer has just the methods that a setup uses.
type webhookServer struct {
	webhook.Server
	op *operator
}

func (op *operator) GetWebhookServer() webhook.Server { return webhookServer{op: op} }

func (s webhookServer) WebhookMux() *http.ServeMux { return s.op.mux }

func (s webhookServer) StartedChecker() healthz.Checker { return healthz.Ping }

func (s webhookServer) Register(path string, handler http.Handler) {
	s.op.mux.Handle(path, handler)
	if !isForgone(path) {
		s.op.webhooks[path] = handler
	}
}

func (op *operator) declareWebhooks() ([]object, error) {
	declared := []object{}
	for _, path := range slices.Sorted(maps.Keys(op.webhooks)) {
		if path == conversionPath {
			declared = append(declared, op.declareConversions()...)
			continue
		}
		hooks, err := op.declareAdmission(path)
		if err != nil {
			return nil, err
		}
		declared = append(declared, hooks...)
	}
	return declared, nil
}

// See wit/schemas/review-request.json.
type reviewRequest struct {
	Type, APIVersion, Kind, Subresource, DesiredAPIVersion string
	Admission                                              struct {
		Operation       admissionv1.Operation
		Namespace, Name string
		User            authenticationv1.UserInfo
		DryRun          bool
	}
}

func (op *operator) review(text, objectsText []byte) (answer any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.New("panic: " + panicText(cause))
		}
	}()
	var asked reviewRequest
	var objects []runtime.RawExtension
	if err := errors.Join(json.Unmarshal(text, &asked), json.Unmarshal(objectsText, &objects)); err != nil {
		return nil, err
	} else if asked.Type == "conversion" {
		return op.convert(asked.DesiredAPIVersion, objects)
	}
	return op.admit(asked, append(objects, runtime.RawExtension{}, runtime.RawExtension{}))
}

// post calls a webhook as the API server would.
func (op *operator) post(path string, review, answer any) error {
	request, err := http.NewRequestWithContext(op.baseContext, http.MethodPost, path, bytes.NewBufferString(encode(review)))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	written := responseBuffer{header: http.Header{}}
	op.webhooks[path].ServeHTTP(&written, request)
	if err := json.Unmarshal(written.Bytes(), answer); err != nil {
		return fmt.Errorf("the webhook %s gave no review: %w", path, err)
	}
	return nil
}

type responseBuffer struct {
	bytes.Buffer
	header http.Header
}

func (r *responseBuffer) Header() http.Header { return r.header }
func (r *responseBuffer) WriteHeader(int)     {}
