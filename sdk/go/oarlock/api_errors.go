//go:build wasip1

package oarlock

import (
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func unsupported(what string) error {
	return apierrors.NewBadRequest("a module can't use " + what)
}

// clientError returns the error that a native client would give. It is nil if e is.
func (e *hostError) clientError(k *kind, name string) error {
	if e == nil {
		return nil
	}
	resource := schema.GroupResource{Group: k.Group, Resource: k.plural}
	if e.reason == notServed {
		return k.noMatch()
	} else if e.reason == notFound && e.code == 0 {
		return apierrors.NewNotFound(resource, name)
	}
	if e.reason == forbidden && stage == resumed {
		// A handler has no way to return it.
		hostLog(levelWarn, "a handler or a webhook was refused a call: "+e.message)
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
