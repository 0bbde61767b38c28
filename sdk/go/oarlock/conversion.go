//go:build wasip1

package oarlock

// Conversion webhooks.

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

// Where controller-runtime's builder registers its one handler for all kinds.
const conversionPath = "/convert"

func (op *operator) declareConversions() (declared []object) {
	for _, d := range op.kinds.Defined {
		if len(d.Versions) < 2 {
			continue
		}
		stored := schema.GroupVersionKind{Group: d.Group, Version: d.Versions[0], Kind: d.Kind}
		_, converts := op.converters.GetConverter(stored.GroupKind())
		if example, err := op.kinds.scheme.New(stored); err == nil && !converts {
			// The builder has failed the setup for an error.
			converts, _ = conversion.IsConvertible(op.kinds.scheme, example)
		}
		if converts {
			hook := kindObject(stored)
			hook["type"], hook["versions"] = "conversion", d.Versions[1:]
			declared = append(declared, hook)
		}
	}
	return declared
}

func (op *operator) convert(apiVersion string, objects []runtime.RawExtension) (object, error) {
	var answer struct {
		Response struct {
			Result           metav1.Status
			ConvertedObjects []runtime.RawExtension
		}
	}
	request := object{"desiredAPIVersion": apiVersion, "objects": objects}
	review := object{"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}
	if err := op.post(conversionPath, review, &answer); err != nil {
		return nil, err
	} else if answer.Response.Result.Status != metav1.StatusSuccess {
		return nil, errors.New(answer.Response.Result.Message)
	}
	changes := []object{}
	for place, converted := range answer.Response.ConvertedObjects {
		changes = append(changes, object{"before": objects[place], "after": converted})
	}
	return object{"objects": changes}, nil
}
