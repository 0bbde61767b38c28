//go:build wasip1

package oarlock

// controller-runtime's cache, over the host's.

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/json"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type hostCache struct {
	kinds    *kinds
	indexes  map[index]client.IndexerFunc
	handlers []handler
	// A source would ask for an informer again and again.
	onFailure func(error)
}

type index struct {
	kind  schema.GroupVersionKind
	field string
}

type handler struct {
	toolscache.ResourceEventHandler
	kind schema.GroupVersionKind
	// An empty object of the type that it takes.
	example client.Object
}

func decodeInto(text string, object runtime.Object) error {
	reflect.ValueOf(object).Elem().SetZero()
	return json.Unmarshal([]byte(text), object)
}

func (c *hostCache) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	k, err := c.kinds.of(object)
	if err != nil {
		return err
	}
	missing := apierrors.NewNotFound(schema.GroupResource{Group: k.Group, Resource: k.Kind}, key.Name)
	if key.Name == "" {
		return missing
	}
	text, failure := hostGet(k.target(key.Namespace, key.Name), `{"managedFields": true}`)
	// The host finds a name invalid that no object can have, and only it knows whether the kind has namespaces.
	if failure == nil && text == "" || failure != nil && failure.reason == invalid {
		return missing
	} else if failure != nil {
		return failure.clientError(k, key.Name)
	}
	return decodeInto(text, object)
}

func (c *hostCache) List(_ context.Context, list client.ObjectList, given ...client.ListOption) error {
	k, err := c.kinds.of(list)
	if err != nil {
		return err
	}
	options, selector := new(client.ListOptions).ApplyOptions(given), ""
	if options.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	if options.LabelSelector != nil {
		// The selector that matches nothing is spelled like the one that matches all.
		if _, canMatch := options.LabelSelector.Requirements(); !canMatch {
			return meta.SetList(list, nil)
		}
		selector = options.LabelSelector.String()
	}
	texts, failure := hostList(k.target("", ""), listOptions(options.Namespace, selector, "default"))
	if failure != nil {
		return failure.clientError(k, "")
	}
	if err := decodeInto(k.list(texts), list); err != nil {
		return err
	}
	objects, err := meta.ExtractList(list)
	if err == nil && options.FieldSelector != nil {
		objects, err = c.matching(k, objects, options.FieldSelector)
	}
	if err != nil {
		return err
	}
	if options.Limit > 0 {
		objects = objects[:min(int64(len(objects)), options.Limit)]
	}
	list.SetContinue("continue-not-supported")
	return meta.SetList(list, objects)
}

func (c *hostCache) matching(k *kind, objects []runtime.Object, selector fields.Selector) ([]runtime.Object, error) {
	for _, requirement := range selector.Requirements() {
		if requirement.Operator == selection.NotEquals {
			return nil, errors.New("non-exact field matches are not supported by the cache")
		}
		valuesOf := c.indexes[index{k.GroupVersionKind, requirement.Field}]
		if valuesOf == nil {
			return nil, fmt.Errorf("the field %s of %s has no index; add one with IndexField", requirement.Field, k.Kind)
		}
		objects = slices.DeleteFunc(objects, func(object runtime.Object) bool {
			return !slices.Contains(valuesOf(object.(client.Object)), requirement.Value)
		})
	}
	return objects, nil
}

func listOptions(namespace, selector, from string) string {
	if namespace == "" {
		namespace = "*"
	}
	return encode(map[string]any{"namespace": namespace, "selector": selector, "from": from, "managedFields": true})
}

// list puts objects into a list, as the API server would.
func (k *kind) list(objects []string) string {
	return fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"items":[%s]}`, k.GroupVersion(), k.Kind+"List", strings.Join(objects, ","))
}

func (c *hostCache) IndexField(_ context.Context, object client.Object, field string, valuesOf client.IndexerFunc) error {
	k, err := c.kinds.of(object)
	if err != nil {
		return err
	}
	if c.indexes == nil {
		c.indexes = map[index]client.IndexerFunc{}
	}
	c.indexes[index{k.GroupVersionKind, field}] = valuesOf
	return nil
}

func (c *hostCache) GetInformer(_ context.Context, object client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	if c.onFailure == nil {
		return nil, errNoInformer
	}
	k, err := c.kinds.of(object)
	if err != nil {
		c.onFailure(err)
		return nil, err
	}
	return informer{cache: c, kind: k.GroupVersionKind, example: object}, nil
}

var errNoInformer = errors.New("a module has informers only for its controllers' watches; use Watches with a handler")

func (c *hostCache) GetInformerForKind(context.Context, schema.GroupVersionKind, ...cache.InformerGetOption) (cache.Informer, error) {
	return nil, errNoInformer
}

func (c *hostCache) RemoveInformer(context.Context, client.Object) error { return errNoInformer }
func (c *hostCache) Start(context.Context) error                         { return errNoInformer }

// The host calls a module only once its caches are in step.
func (c *hostCache) WaitForCacheSync(context.Context) bool { return true }

// An informer has just the methods that a source uses.
type informer struct {
	cache.Informer
	cache   *hostCache
	kind    schema.GroupVersionKind
	example client.Object
}

func (i informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.cache.handlers = append(i.cache.handlers, handler{h, i.kind, i.example})
	return registration{}, nil
}

type registration struct {
	toolscache.ResourceEventHandlerRegistration
}

func (registration) HasSynced() bool { return true }
