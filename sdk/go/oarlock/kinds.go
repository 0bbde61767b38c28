//go:build wasip1

package oarlock

// The kinds that the project's roles name, and what a module declares of them.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// `oarlock build` sets these from config/, as JSON: a project, and a list of CRDs.
var projectJSON, crdsJSON string

type project struct {
	Rules []struct{ APIGroups, Resources, Verbs []string }
	// The kinds of the project's CRDs.
	Defined []struct {
		Group, Kind, Plural string
		Versions            []string
		Namespaced          bool
	}
	Routes []route
	// As Kind.group.
	ClusterScoped []string
}

type kind struct {
	schema.GroupVersionKind
	plural     string
	namespaced bool
	// By subresource, which is "" for the object itself.
	verbs map[string][]string
}

func (k *kind) target(namespace, name string) target {
	return target{k.GroupVersion().String(), k.Kind, namespace, name}
}

// kinds has each granted kind at each of its versions, the preferred one first.
type kinds struct {
	scheme *runtime.Scheme
	all    []*kind
	mapper *meta.DefaultRESTMapper
	// Also those that are not granted, in the groups that a role or a webhook names.
	known  []*kind
	routes []route
}

func readKinds(scheme *runtime.Scheme) (*kinds, error) {
	var p project
	if err := json.Unmarshal([]byte(projectJSON), &p); err != nil {
		return nil, errors.New("the module lacks the project's roles; build it with `oarlock build`")
	}
	granted, groups := map[schema.GroupResource]map[string][]string{}, map[string]bool{}
	for _, rule := range p.Rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				if group == "*" || strings.Contains(resource, "*") {
					return nil, fmt.Errorf("a role in config/rbac has %q of %q; name the resources", resource, group)
				}
				plural, subresource, _ := strings.Cut(resource, "/")
				name := schema.GroupResource{Group: group, Resource: plural}
				if granted[name] == nil {
					granted[name], groups[group] = map[string][]string{}, true
				}
				granted[name][subresource] = append(granted[name][subresource], rule.Verbs...)
			}
		}
	}

	for _, r := range p.Routes {
		groups[r.Group] = true
	}
	var candidates []*kind
	for _, d := range p.Defined {
		for _, version := range d.Versions {
			gvk := schema.GroupVersionKind{Group: d.Group, Version: version, Kind: d.Kind}
			candidates = append(candidates, &kind{GroupVersionKind: gvk, plural: d.Plural, namespaced: d.Namespaced})
		}
	}
	var typed []*kind
	for gvk := range scheme.AllKnownTypes() {
		if groups[gvk.Group] && gvk.Version != runtime.APIVersionInternal {
			resource, _ := meta.UnsafeGuessKindToResource(gvk)
			isGlobal := slices.Contains(p.ClusterScoped, gvk.GroupKind().String())
			typed = append(typed, &kind{GroupVersionKind: gvk, plural: resource.Resource, namespaced: !isGlobal})
		}
	}
	// Stable versions come first, and of those the lowest.
	slices.SortFunc(typed, func(a, b *kind) int {
		return cmp.Or(cmp.Compare(len(a.Version), len(b.Version)), cmp.Compare(a.String(), b.String()))
	})

	found := &kinds{scheme: scheme, mapper: meta.NewDefaultRESTMapper(scheme.PrioritizedVersionsAllGroups())}
	found.known, found.routes = append(candidates, typed...), p.Routes
	for _, k := range found.known {
		k.verbs = granted[schema.GroupResource{Group: k.Group, Resource: k.plural}]
		if k.verbs == nil || found.find(k.GroupVersionKind) != nil {
			continue
		}
		scope := meta.RESTScopeRoot
		if k.namespaced {
			scope = meta.RESTScopeNamespace
		}
		version := k.GroupVersion()
		found.mapper.AddSpecific(k.GroupVersionKind, version.WithResource(k.plural), version.WithResource(strings.ToLower(k.Kind)), scope)
		found.all = append(found.all, k)
	}
	return found, nil
}

func first[T any](all []*T, isWanted func(*T) bool) *T {
	if place := slices.IndexFunc(all, isWanted); place >= 0 {
		return all[place]
	}
	return nil
}

func (ks *kinds) find(gvk schema.GroupVersionKind) *kind {
	return first(ks.all, func(k *kind) bool { return k.GroupVersionKind == gvk })
}

// of returns the kind of an object, or of a list's items.
func (ks *kinds) of(object runtime.Object) (*kind, error) {
	gvk, err := apiutil.GVKForObject(object, ks.scheme)
	if err != nil {
		return nil, err
	}
	if meta.IsListType(object) {
		gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	}
	if k := ks.find(gvk); k != nil {
		return k, nil
	}
	return nil, fmt.Errorf("no role in config/rbac names %s; add an RBAC marker for it, and run `make manifests`", gvk.GroupKind())
}
