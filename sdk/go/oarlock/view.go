//go:build wasip1

package oarlock

// What cache.Options let an operator see of the host's cache.

import (
	"cmp"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// These change only how a native cache is filled.
var fillingOptions = []string{
	"Scheme", "HTTPClient", "Mapper", "ReaderFailOnMissingInformer", "DefaultUnsafeDisableDeepCopy", "UnsafeDisableDeepCopy",
	"DefaultEnableWatchBookmarks", "EnableWatchBookmarks",
}

type views struct {
	options cache.Options
	byKind  map[schema.GroupVersionKind]cache.ByObject
}

// `oarlock build` puts this in the place of cache.New, so that a further cache is another view of the host's.
func newCache(_ *rest.Config, options cache.Options) (cache.Cache, error) {
	if running == nil || stage != settingUp {
		return nil, errors.New("a module can make a cache only in its setup, after oarlock.NewManager")
	}
	return running.newCache(options)
}

func (op *operator) newCache(options cache.Options) (*hostCache, error) {
	refuse := func(structName string, given any, heeded ...string) {
		op.refuseOptions(structName, given, append(heeded, fillingOptions...)...)
	}
	refuseIn := func(namespaces map[string]cache.Config) {
		for _, config := range namespaces {
			refuse("cache.Config", config, "LabelSelector", "FieldSelector", "Transform")
		}
	}
	refuse("cache.Options", options, "DefaultNamespaces", "DefaultLabelSelector", "DefaultFieldSelector", "DefaultTransform", "ByObject")
	refuseIn(options.DefaultNamespaces)
	v := views{options, map[schema.GroupVersionKind]cache.ByObject{}}
	for example, own := range options.ByObject {
		gvk, err := apiutil.GVKForObject(example, op.kinds.scheme)
		if err != nil {
			return nil, err
		}
		refuse("cache.ByObject", own, "Namespaces", "Label", "Field", "Transform")
		refuseIn(own.Namespaces)
		v.byKind[gvk] = own
	}
	return &hostCache{op, v}, nil
}

// A view is the options for one kind in one namespace.
type view cache.Config

// of returns false for a namespace that the cache leaves out.
func (vs views) of(k *kind, namespace string) (v view, isCached bool) {
	own := vs.byKind[k.GroupVersionKind]
	in := func(namespaces map[string]cache.Config) (cache.Config, bool) {
		if len(namespaces) == 0 || namespace == "" || !k.namespaced {
			return cache.Config{}, true
		} else if config, isNamed := namespaces[namespace]; isNamed {
			return config, true
		}
		config, hasOthers := namespaces[cache.AllNamespaces]
		return config, hasOthers
	}
	closest, isInOwn := in(own.Namespaces)
	usual, isInUsual := in(vs.options.DefaultNamespaces)
	for _, config := range []cache.Config{
		closest,
		{LabelSelector: own.Label, FieldSelector: own.Field, Transform: own.Transform},
		usual,
		{LabelSelector: vs.options.DefaultLabelSelector, FieldSelector: vs.options.DefaultFieldSelector, Transform: vs.options.DefaultTransform},
	} {
		if v.LabelSelector == nil {
			v.LabelSelector = config.LabelSelector
		}
		if v.FieldSelector == nil {
			v.FieldSelector = config.FieldSelector
		}
		if v.Transform == nil {
			v.Transform = config.Transform
		}
	}
	return v, isInOwn && cmp.Or(own.Namespaces != nil, isInUsual)
}

// labelSelector returns one that all objects of the view in this namespace, or in all, match.
func (vs views) labelSelector(k *kind, namespace string) labels.Selector {
	differs := namespace == "" && len(vs.options.DefaultNamespaces)+len(vs.byKind[k.GroupVersionKind].Namespaces) > 0
	if v, _ := vs.of(k, namespace); v.LabelSelector != nil && !differs {
		return v.LabelSelector
	}
	return labels.Everything()
}

func decodeInto(text []byte, object runtime.Object) error {
	reflect.ValueOf(object).Elem().SetZero()
	return json.Unmarshal(text, object)
}

// read decodes an object, and tells whether the operator's cache would hold it.
func (vs views) read(k *kind, text []byte, object client.Object) (bool, error) {
	if err := decodeInto(text, object); err != nil {
		return false, err
	}
	v, isCached := vs.of(k, object.GetNamespace())
	hasLabels := v.LabelSelector == nil || v.LabelSelector.Matches(labels.Set(object.GetLabels()))
	if !isCached || !hasLabels || !matchesFields(text, v.FieldSelector) {
		return false, nil
	} else if v.Transform == nil {
		return true, nil
	}
	changed, err := v.Transform(object)
	if err == nil {
		assign(object, changed)
	}
	return err == nil, err
}

func assign(object client.Object, other any) {
	reflect.ValueOf(object).Elem().Set(reflect.ValueOf(other).Elem())
}

func emptyLike(example runtime.Object) client.Object {
	return reflect.New(reflect.TypeOf(example).Elem()).Interface().(client.Object)
}
