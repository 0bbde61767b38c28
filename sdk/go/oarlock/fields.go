//go:build wasip1

package oarlock

// Field selectors, which the host does not pass on to the API server.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
)

var (
	// The selectable fields that are not named by their paths.
	fieldPaths = map[string]string{"status.successful": "status.succeeded", "source": "source.component"}
	// Those that are not empty when they are left out.
	fieldDefaults = map[string]string{"spec.unschedulable": "false", "spec.hostNetwork": "false", "status.successful": "0", "status.replicas": "0"}
)

func matchesFields(text []byte, selector fields.Selector) bool {
	if selector == nil || selector.Empty() {
		return true
	}
	var whole object
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	// The host sends only objects.
	_ = decoder.Decode(&whole)
	values := fields.Set{}
	for _, requirement := range selector.Requirements() {
		name := requirement.Field
		values[name] = fieldDefaults[name]
		if value, _, _ := unstructured.NestedFieldNoCopy(whole, strings.Split(cmp.Or(fieldPaths[name], name), ".")...); value != nil {
			values[name] = fmt.Sprint(value)
		}
	}
	return selector.Matches(values)
}
