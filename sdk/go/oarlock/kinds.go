//go:build wasip1

package oarlock

// The kinds that the project's roles name.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// `oarlock build` sets these from config/, as JSON: a project, and a list of CRDs.
var projectJSON, crdsJSON string

type project struct {
	Rules   []struct{ APIGroups, Resources, Verbs []string }
	Defined []definedKind
	Routes  []route
	// The built-in kinds that have no namespace, as Kind.group.
	ClusterScoped []string
}

// A definedKind is that of one of the project's CRDs.
type definedKind struct {
	Group, Kind, Plural string
	// The served ones, with the stored one first.
	Versions   []string
	Namespaced bool
}

type kind struct {
	schema.GroupVersionKind
	plural string
	// For another project's CRD, only the cluster can tell.
	namespaced, isScopeKnown bool
	// By subresource, which is "" for the object itself. It is empty if no role names the kind.
	verbs map[string][]string
	// Whether the module tells the host that it uses the kind at this version.
	isDeclared bool
	isWatched  bool
}

func (k *kind) target(namespace, name string) target {
	return target{k.GroupVersion().String(), k.Kind, namespace, name}
}

type kinds struct {
	project
	scheme *runtime.Scheme
	mapper meta.RESTMapper
	// The preferred version of a kind comes first.
	all []*kind
}

func readKinds(scheme *runtime.Scheme) (*kinds, error) {
	ks := &kinds{scheme: scheme}
	ks.mapper = mapper{ks}
	if err := json.Unmarshal([]byte(projectJSON), &ks.project); err != nil {
		return nil, errors.New("the module lacks the project's roles; build it with `oarlock build`")
	}
	for _, d := range ks.Defined {
		for place, version := range d.Versions {
			// Each version that is declared gets a cache of its own.
			ks.add(schema.GroupVersionKind{Group: d.Group, Version: version, Kind: d.Kind}, place == 0)
		}
	}
	// A clientset has its own scheme.
	typed := slices.Concat(objectKinds(scheme), objectKinds(clientgoscheme.Scheme))
	slices.SortFunc(typed, func(a, b schema.GroupVersionKind) int {
		return cmp.Or(version.CompareKubeAwareVersionStrings(b.Version, a.Version), cmp.Compare(a.String(), b.String()))
	})
	for _, gvk := range typed {
		isSuperseded := first(ks.all, func(k *kind) bool { return k.GroupKind() == gvk.GroupKind() }) != nil &&
			clientgoscheme.Scheme.Recognizes(gvk) && strings.ContainsAny(gvk.Version, "ab")
		ks.add(gvk, !isSuperseded && ks.defined(gvk.GroupKind()) == nil && ks.namesGroup(gvk.Group))
	}
	for _, gvk := range entry.used {
		if _, err := ks.use(gvk); err != nil {
			return nil, err
		}
	}
	return ks, nil
}

// objectKinds leaves out lists, options, and the bodies of subresources.
func objectKinds(scheme *runtime.Scheme) (all []schema.GroupVersionKind) {
	for gvk := range scheme.AllKnownTypes() {
		example, _ := scheme.New(gvk)
		_, hasMetadata := example.(metav1.Object)
		isResource := scheme.Recognizes(gvk.GroupVersion().WithKind(gvk.Kind+"List")) || strings.HasSuffix(gvk.Kind, "Review")
		if hasMetadata && isResource && gvk.Version != runtime.APIVersionInternal {
			all = append(all, gvk)
		}
	}
	return all
}

// namesGroup is false for a group that only "*" covers. Caching all that such a role allows would take the whole cluster.
func (p *project) namesGroup(group string) bool {
	for _, rule := range p.Rules {
		if slices.Contains(rule.APIGroups, group) {
			return true
		}
	}
	return false
}

func (p *project) defined(gk schema.GroupKind) *definedKind {
	if place := slices.IndexFunc(p.Defined, func(d definedKind) bool { return d.Group == gk.Group && d.Kind == gk.Kind }); place >= 0 {
		return &p.Defined[place]
	}
	return nil
}

// plural prefers a spelling that a role or a webhook has.
func (p *project) plural(gk schema.GroupKind) string {
	singular := strings.ToLower(gk.Kind)
	spellings := []string{singular + "s", singular + "es", strings.TrimSuffix(singular, "y") + "ies", singular}
	for _, spelling := range spellings {
		for _, rule := range p.Rules {
			isNamed := func(resource string) bool { return resource == spelling || strings.HasPrefix(resource, spelling+"/") }
			if slices.Contains(rule.APIGroups, gk.Group) && slices.ContainsFunc(rule.Resources, isNamed) {
				return spelling
			}
		}
		if slices.ContainsFunc(p.Routes, func(r route) bool { return r.Group == gk.Group && r.Plural == spelling }) {
			return spelling
		}
	}
	guess, _ := meta.UnsafeGuessKindToResource(gk.WithVersion(""))
	return strings.NewReplacer("aies", "ays", "eies", "eys", "oies", "oys").Replace(guess.Resource)
}

func (p *project) verbs(group, plural string) map[string][]string {
	verbs := map[string][]string{}
	for _, rule := range p.Rules {
		if !slices.Contains(rule.APIGroups, group) && !slices.Contains(rule.APIGroups, "*") {
			continue
		}
		for _, resource := range rule.Resources {
			name, subresource, _ := strings.Cut(resource, "/")
			// To Kubernetes, "pods/*" names nothing.
			if (name == plural || name == "*") && subresource != "*" {
				verbs[subresource] = append(verbs[subresource], rule.Verbs...)
			}
			if resource == "*" {
				verbs["status"] = append(verbs["status"], rule.Verbs...)
			}
		}
	}
	return verbs
}

// add changes nothing for a kind that is known already.
func (ks *kinds) add(gvk schema.GroupVersionKind, isWanted bool) *kind {
	if known := ks.find(gvk); known != nil {
		return known
	}
	k := &kind{GroupVersionKind: gvk, plural: ks.plural(gvk.GroupKind()), isScopeKnown: clientgoscheme.Scheme.Recognizes(gvk)}
	k.namespaced = !slices.Contains(ks.ClusterScoped, gvk.GroupKind().String())
	if d := ks.defined(gvk.GroupKind()); d != nil {
		k.plural, k.namespaced, k.isScopeKnown = d.Plural, d.Namespaced, true
	}
	k.verbs = ks.verbs(gvk.Group, k.plural)
	k.isDeclared = isWanted && k.isAllowed()
	ks.all = append(ks.all, k)
	return k
}

func (k *kind) isAllowed() bool { return len(k.verbs) > 0 && !isForgone(k.GroupKind().String()) }

func first[T any](all []*T, isWanted func(*T) bool) *T {
	if place := slices.IndexFunc(all, isWanted); place >= 0 {
		return all[place]
	}
	return nil
}

func (ks *kinds) find(gvk schema.GroupVersionKind) *kind {
	return first(ks.all, func(k *kind) bool { return k.GroupVersionKind == gvk })
}

func (ks *kinds) declared() []*kind {
	return slices.DeleteFunc(slices.Clone(ks.all), func(k *kind) bool { return !k.isDeclared })
}

// use returns a declared kind. During the setup, it declares it.
func (ks *kinds) use(gvk schema.GroupVersionKind) (*kind, error) {
	k := ks.add(gvk, false)
	switch {
	case k.isDeclared:
	case isForgone(gvk.GroupKind().String()):
		return nil, k.noMatch()
	case !k.isAllowed():
		return nil, fmt.Errorf("no role in config/rbac names %s; add an RBAC marker for it, and run `make manifests`", gvk.GroupKind())
	case stage != settingUp:
		return nil, fmt.Errorf("the module has not declared %s at %s; name it with oarlock.Use in the entry point", gvk.GroupKind(), gvk.Version)
	default:
		k.isDeclared = true
	}
	return k, nil
}

func (k *kind) noMatch() error {
	return &meta.NoKindMatchError{GroupKind: k.GroupKind(), SearchedVersions: []string{k.Version}}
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
	return ks.use(gvk)
}
