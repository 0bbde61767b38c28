//go:build wasip1

package oarlock

// Tells the host of the controllers and kinds. See wit/schemas/descriptor.json.

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

func kindObject(gvk schema.GroupVersionKind) object {
	return object{"apiVersion": gvk.GroupVersion().String(), "kind": gvk.Kind}
}

func describe(text []byte) (any, error) {
	var asked setupRequest
	if err := json.Unmarshal(text, &asked); err != nil {
		return nil, err
	}
	err, isBare := setUp(asked), string(asked.Config) == "null"
	// With no config, the host needs the controllers only to learn of their classes. A setup may well need its config.
	if err != nil && (!isBare || len(entry.classRules) > 0) {
		return nil, err
	} else if running == nil {
		if _, err := NewManager(Config(), manager.Options{}); err != nil {
			return nil, err
		}
	}
	descriptor, webhookErr := running.describe()
	if isBare {
		descriptor["crds"] = json.RawMessage(crdsJSON)
	}
	if err != nil {
		descriptor["incomplete"] = err.Error()
	}
	return descriptor, webhookErr
}

func (op *operator) describe() (object, error) {
	controllers, metrics := []object{}, []object{}
	for _, c := range op.controllers {
		var watches []object
		for _, h := range c.handlers {
			watches = append(watches, kindObject(h.kind.GroupVersionKind))
		}
		if watches == nil {
			continue
		}
		// The builder watches the kind of For first.
		declared := object{"name": c.label, "primary": watches[0], "watches": watches, "maxWorkers": max(c.workers, 1)}
		if rule, isPerClass := entry.classRules[c.name]; isPerClass {
			declared["perClass"] = rule
		}
		controllers = append(controllers, declared)
	}
	for _, m := range op.metrics {
		if !slices.ContainsFunc(metrics, func(other object) bool { return other["name"] == m.declaration["name"] }) {
			metrics = append(metrics, m.declaration)
		}
	}
	webhooks, err := op.declareWebhooks()
	return object{"controllers": controllers, "webhooks": webhooks, "kinds": op.uses(), "metrics": metrics}, err
}

// The one verb that the host has for each stream, if any.
var streamVerbs = map[string]string{"log": "get", "exec": "create", "attach": "", "portforward": "", "proxy": ""}

func (op *operator) uses() []object {
	uses := []object{}
	for _, k := range op.kinds.declared() {
		verbs, subresources := hostVerbs(k.verbs[""]), object{}
		for name, own := range k.verbs {
			own = hostVerbs(own)
			if only, isStream := streamVerbs[name]; isStream {
				own = slices.DeleteFunc(own, func(verb string) bool { return verb != only })
			}
			if name != "" && len(own) > 0 {
				subresources[name] = own
			}
		}
		use := kindObject(k.GroupVersionKind)
		use["plural"], use["verbs"], use["subresources"] = k.plural, verbs, subresources
		// A native manager can't cache what it may not list, and needs a kind only when it uses it.
		use["metadataOnly"] = !k.isWatched && !slices.Contains(verbs, "list")
		use["optional"], use["hasTerms"] = !k.isWatched, len(op.indexes[k]) > 0
		uses = append(uses, use)
	}
	return uses
}

func hostVerbs(granted []string) []string {
	all := []string{"get", "list", "watch", "create", "update", "patch", "delete"}
	return slices.DeleteFunc(all, func(verb string) bool {
		return !slices.Contains(granted, verb) && !slices.Contains(granted, "*")
	})
}
