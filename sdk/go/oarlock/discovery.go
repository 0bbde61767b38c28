//go:build wasip1

package oarlock

// What the cluster serves of the module's kinds: as a REST mapper, and as the API server's discovery.

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// isServed also learns the kind's scope. Where the cluster is out of reach, as in the setup, it takes the kind for served.
func (k *kind) isServed() bool {
	if !k.isDeclared || stage == settingUp {
		return !isForgone(k.GroupKind().String())
	}
	text, failure := hostDiscover(k.target("", ""))
	if failure == nil && !k.isScopeKnown {
		var found struct{ Namespaced bool }
		k.isScopeKnown = json.Unmarshal([]byte(text), &found) == nil
		k.namespaced = found.Namespaced
	}
	return failure == nil || failure.reason != notServed
}

// A mapper also knows the types that no role names, such as an owner's. Only calls on those are refused.
type mapper struct{ *kinds }

func (m mapper) RESTMappings(gk schema.GroupKind, versions ...string) (all []*meta.RESTMapping, err error) {
	versions = slices.DeleteFunc(slices.Clone(versions), func(version string) bool { return version == "" })
	for _, version := range versions {
		if k := m.add(gk.WithVersion(version), false); k.isAllowed() && stage == settingUp {
			k.isDeclared = true
		}
	}
	for _, k := range m.all {
		isAsked := k.GroupKind() == gk && (len(versions) == 0 || slices.Contains(versions, k.Version))
		if isAsked && (k.isAllowed() || m.scheme.Recognizes(k.GroupVersionKind)) && k.isServed() {
			scope := meta.RESTScopeRoot
			if k.namespaced {
				scope = meta.RESTScopeNamespace
			}
			all = append(all, &meta.RESTMapping{Resource: k.GroupVersion().WithResource(k.plural), GroupVersionKind: k.GroupVersionKind, Scope: scope})
		}
	}
	if all == nil {
		return nil, &meta.NoKindMatchError{GroupKind: gk, SearchedVersions: versions}
	}
	return all, nil
}

func (m mapper) RESTMapping(gk schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	all, err := m.RESTMappings(gk, versions...)
	if err != nil {
		return nil, err
	}
	return all[0], nil
}

// byResource returns a mapper for the rarer questions.
func (m mapper) byResource() meta.RESTMapper {
	all := meta.NewDefaultRESTMapper(nil)
	for _, k := range m.served() {
		version := k.GroupVersion()
		all.AddSpecific(k.GroupVersionKind, version.WithResource(k.plural), version.WithResource(strings.ToLower(k.Kind)), meta.RESTScopeRoot)
	}
	return all
}

func (m mapper) KindFor(r schema.GroupVersionResource) (schema.GroupVersionKind, error) {
	return m.byResource().KindFor(r)
}

func (m mapper) KindsFor(r schema.GroupVersionResource) ([]schema.GroupVersionKind, error) {
	return m.byResource().KindsFor(r)
}

func (m mapper) ResourceFor(r schema.GroupVersionResource) (schema.GroupVersionResource, error) {
	return m.byResource().ResourceFor(r)
}

func (m mapper) ResourcesFor(r schema.GroupVersionResource) ([]schema.GroupVersionResource, error) {
	return m.byResource().ResourcesFor(r)
}

func (m mapper) ResourceSingularizer(plural string) (string, error) {
	return m.byResource().ResourceSingularizer(plural)
}

func (ks *kinds) served() []*kind {
	return slices.DeleteFunc(ks.declared(), func(k *kind) bool { return !k.isServed() })
}

// discovery answers /api, /apis, and the path of a group's version.
func (ks *kinds) discovery(path string) (string, error) {
	groups, resources := map[string]metav1.APIGroup{}, metav1.APIResourceList{}
	for _, k := range ks.served() {
		version := metav1.GroupVersionForDiscovery{GroupVersion: k.GroupVersion().String(), Version: k.Version}
		if group := groups[k.Group]; k.Group != "" && !slices.Contains(group.Versions, version) {
			versions := append(group.Versions, version)
			groups[k.Group] = metav1.APIGroup{Name: k.Group, Versions: versions, PreferredVersion: versions[0]}
		}
		if path == "/apis/"+version.GroupVersion || path == "/api/"+version.GroupVersion {
			resources.GroupVersion = version.GroupVersion
			resources.APIResources = append(resources.APIResources, metav1.APIResource{
				Name: k.plural, SingularName: strings.ToLower(k.Kind), Namespaced: k.namespaced, Kind: k.Kind, Verbs: hostVerbs(k.verbs[""]),
			})
		}
	}
	switch {
	case path == "/api":
		return encode(metav1.APIVersions{Versions: []string{"v1"}}), nil
	case path == "/apis":
		byName := func(a, b metav1.APIGroup) int { return strings.Compare(a.Name, b.Name) }
		return encode(metav1.APIGroupList{Groups: slices.SortedFunc(maps.Values(groups), byName)}), nil
	case resources.APIResources == nil:
		return "", apierrors.NewNotFound(schema.GroupResource{}, path)
	}
	return encode(resources), nil
}
