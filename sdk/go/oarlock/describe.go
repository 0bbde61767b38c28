//go:build wasip1

package oarlock

// Tells the host of the controllers and kinds. See wit/schemas/descriptor.json.

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

type object = map[string]any

func kindObject(gvk schema.GroupVersionKind) object {
	return object{"apiVersion": gvk.GroupVersion().String(), "kind": gvk.Kind}
}

func describe(text []byte) (any, error) {
	asked, op, err := start(text)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(append(op.refusals, refuseMetrics())...); err != nil {
		return nil, err
	}
	controllers, watched := []object{}, map[schema.GroupVersionKind]bool{}
	for _, c := range op.controllers {
		handlers, err := c.watch(op.cache, nil)
		if err != nil {
			return nil, err
		} else if len(handlers) == 0 {
			return nil, fmt.Errorf("the controller %s watches nothing, so it would never run", c.name)
		}
		var watches []object
		for _, h := range handlers {
			watches, watched[h.kind] = append(watches, kindObject(h.kind)), true
		}
		// The builder watches the kind of For first.
		controllers = append(controllers, object{"name": c.name, "primary": watches[0], "watches": watches})
	}
	webhooks, err := op.declareWebhooks()
	if err != nil {
		return nil, err
	}
	descriptor := object{"controllers": controllers, "webhooks": webhooks, "kinds": op.kinds.uses(watched)}
	if string(asked.Config) == "null" {
		descriptor["crds"] = json.RawMessage(crdsJSON)
	}
	return descriptor, nil
}

// uses declares each kind at the versions that are watched, or else at its preferred one.
func (ks *kinds) uses(watched map[schema.GroupVersionKind]bool) []object {
	uses, declared := []object{}, map[schema.GroupKind]bool{}
	for gvk := range watched {
		declared[gvk.GroupKind()] = true
	}
	for _, k := range ks.all {
		verbs, subresources := hostVerbs(k.verbs[""]), object{}
		// The host records Events, and has the right on finalizers that an owner reference needs.
		isForEvents := k.Kind == "Event" && !slices.Contains(verbs, "list")
		if isForEvents || declared[k.GroupKind()] && !watched[k.GroupVersionKind] {
			continue
		}
		for name, own := range k.verbs {
			if name != "" && name != "finalizers" {
				subresources[name] = hostVerbs(own)
			}
		}
		use := kindObject(k.GroupVersionKind)
		use["plural"], use["verbs"], use["subresources"] = k.plural, verbs, subresources
		// A native manager can't cache what it may not list, and needs a kind only when it uses it.
		use["metadataOnly"] = !watched[k.GroupVersionKind] && !slices.Contains(verbs, "list")
		use["optional"] = !watched[k.GroupVersionKind]
		uses, declared[k.GroupKind()] = append(uses, use), true
	}
	return uses
}

func hostVerbs(granted []string) []string {
	all := []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	return slices.DeleteFunc(all, func(verb string) bool {
		return !slices.Contains(granted, verb) && !slices.Contains(granted, "*")
	})
}

// refuseMetrics passes over the libraries' metrics, for which the host has its own.
func refuseMetrics() error {
	builtInMetric := regexp.MustCompile("^(controller_runtime|workqueue|rest_client|certwatcher|leader_election|go|process)_")
	descriptions := make(chan *prometheus.Desc)
	go func() {
		metrics.Registry.(prometheus.Collector).Describe(descriptions)
		close(descriptions)
	}()
	var own []string
	for description := range descriptions {
		if name := strings.Split(description.String(), `"`)[1]; !builtInMetric.MatchString(name) {
			own = append(own, name)
		}
	}
	if len(own) > 0 {
		return fmt.Errorf("metrics in Go are not supported; keep %s out of the registry in a build for wasip1", strings.Join(own, ", "))
	}
	return nil
}
