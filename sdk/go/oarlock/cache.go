//go:build wasip1

package oarlock

// controller-runtime's cache, over the host's.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type hostCache struct {
	op    *operator
	views views
}

// A startingSource is the one that may ask for an informer now.
type startingSource struct {
	controller *controller
	// It would ask again and again.
	fail func(error)
}

type index struct {
	cache    *hostCache
	field    string
	example  client.Object
	valuesOf client.IndexerFunc
}

// term is what the host keeps of one value of an index.
func (i index) term(value string) string { return i.field + "=" + value }

func (c *hostCache) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	k, err := c.op.kinds.of(object)
	if err != nil {
		return err
	} else if _, isCached := c.views.of(k, key.Namespace); !isCached {
		return fmt.Errorf("unable to get %v, because the cache does not have its namespace", key)
	}
	found, isSeen, failure := emptyLike(object), false, (*hostError)(nil)
	if key.Name != "" {
		read := func(text []byte) { isSeen, err = c.views.read(k, text, found) }
		_, failure = hostGet(k.target(key.Namespace, key.Name), `{"managedFields": true}`, read)
	}
	// The host finds a name invalid that no object can have.
	if failure != nil && failure.reason != invalid {
		return failure.clientError(k, key.Name)
	} else if !isSeen {
		return cmp.Or[error](err, apierrors.NewNotFound(schema.GroupResource{Group: k.Group, Resource: k.Kind}, key.Name))
	}
	assign(object, found)
	return nil
}

func (c *hostCache) List(_ context.Context, list client.ObjectList, given ...client.ListOption) error {
	k, err := c.op.kinds.of(list)
	if err != nil {
		return err
	}
	options := new(client.ListOptions).ApplyOptions(given)
	if options.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	} else if _, isCached := c.views.of(k, options.Namespace); !isCached {
		return fmt.Errorf("unable to list %s, because the cache does not have that namespace", options.Namespace)
	}
	asked := listOptions(options.Namespace, "default")
	var required labels.Requirements
	for _, selector := range []labels.Selector{c.views.labelSelector(k, options.Namespace), options.LabelSelector} {
		if selector == nil {
			continue
		}
		// The selector that matches nothing is spelled like the one that matches all.
		requirements, canMatch := selector.Requirements()
		if !canMatch {
			return meta.SetList(list, nil)
		}
		required = append(required, requirements...)
	}
	asked["selector"] = labels.NewSelector().Add(required...).String()
	lookups, err := c.lookups(k, options.FieldSelector)
	if err != nil {
		return err
	} else if len(lookups) > 0 {
		asked["by"] = object{"term": lookups[0].term(lookups[0].value)}
	}
	objects, err := c.read(k, asked, list)
	if err != nil {
		return err
	}
	for _, l := range lookups {
		objects = slices.DeleteFunc(objects, func(o runtime.Object) bool { return !slices.Contains(l.valuesOf(o.(client.Object)), l.value) })
	}
	if options.Limit > 0 {
		objects = objects[:min(int64(len(objects)), options.Limit)]
	}
	list.SetContinue("continue-not-supported")
	return meta.SetList(list, objects)
}

// read returns objects of the type that list holds.
func (c *hostCache) read(k *kind, asked object, list client.ObjectList) (objects []runtime.Object, err error) {
	itemsPointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return nil, err
	}
	itemType := reflect.TypeOf(itemsPointer).Elem().Elem()
	if itemType.Kind() == reflect.Pointer {
		itemType = itemType.Elem()
	}
	failure := hostList(k.target("", ""), encode(asked), func(text []byte) {
		item := reflect.New(itemType).Interface().(client.Object)
		isSeen, itemErr := c.views.read(k, text, item)
		if err = cmp.Or(err, itemErr); isSeen {
			objects = append(objects, item)
		}
	})
	return objects, cmp.Or(failure.clientError(k, ""), err)
}

type lookup struct {
	index
	value string
}

func (c *hostCache) lookups(k *kind, selector fields.Selector) (all []lookup, err error) {
	if selector == nil {
		return nil, nil
	}
	for _, requirement := range selector.Requirements() {
		place := slices.IndexFunc(c.op.indexes[k], func(i index) bool { return i.cache == c && i.field == requirement.Field })
		if requirement.Operator == selection.NotEquals {
			return nil, errors.New("non-exact field matches are not supported by the cache")
		} else if place < 0 {
			return nil, fmt.Errorf("the field %s of %s has no index; add one with IndexField", requirement.Field, k.Kind)
		}
		all = append(all, lookup{c.op.indexes[k][place], requirement.Value})
	}
	return all, nil
}

func listOptions(namespace, from string) object {
	return object{"namespace": cmp.Or(namespace, "*"), "from": from, "managedFields": true}
}

func (c *hostCache) IndexField(_ context.Context, object client.Object, field string, valuesOf client.IndexerFunc) error {
	k, err := c.op.kinds.of(object)
	if err != nil {
		return err
	} else if stage != settingUp {
		return errors.New("a module can add an index only in its setup")
	} else if slices.ContainsFunc(c.op.indexes[k], func(i index) bool { return i.cache == c && i.field == field }) {
		return fmt.Errorf("indexer conflict: %s has the index %s already", k.Kind, field)
	}
	c.op.indexes[k] = append(c.op.indexes[k], index{c, field, object, valuesOf})
	return nil
}

func (c *hostCache) GetInformer(_ context.Context, object client.Object, _ ...cache.InformerGetOption) (cache.Informer, error) {
	if c.op.starting == nil {
		return nil, errNoInformer
	}
	k, err := c.op.kinds.of(object)
	if err != nil && !meta.IsNoMatchError(err) {
		c.op.starting.fail(err)
		return nil, err
	}
	return informer{cache: c, controller: c.op.starting.controller, kind: k, example: object}, nil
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
	cache      *hostCache
	controller *controller
	// Nil if it is forgone.
	kind    *kind
	example client.Object
}

func (i informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if i.kind != nil {
		i.kind.isWatched = true
		i.controller.handlers = append(i.controller.handlers, handler{h, i.cache, i.kind, i.example})
	}
	return registration{}, nil
}

type registration struct {
	toolscache.ResourceEventHandlerRegistration
}

func (registration) HasSynced() bool { return true }
