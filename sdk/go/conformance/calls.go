// Package conformance is an operator for the tests. It runs both natively and as a module, and must see the same.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	applyappsv1 "k8s.io/client-go/applyconfigurations/apps/v1"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// calls makes each kind of call in a namespace that has the ConfigMap "seed", and returns a line for each.
func calls(ctx context.Context, mgr manager.Manager, second client.Reader, namespace string) (lines []string) {
	c, live := mgr.GetClient(), mgr.GetAPIReader()
	note := func(call string, err error, values ...any) {
		line := fmt.Sprint(call, ": ", values)
		if status := apierrors.APIStatus(nil); errors.As(err, &status) {
			line = fmt.Sprint(call, ": ", status.Status().Code, " ", status.Status().Reason)
		} else if err != nil {
			line = call + ": failed"
		}
		lines = append(lines, strings.ReplaceAll(line, namespace, "NS"))
	}
	named := func(name string) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"made": ""}}}
	}
	key := func(name string) client.ObjectKey { return client.ObjectKey{Namespace: namespace, Name: name} }
	list := func(call string, reader client.Reader, options ...client.ListOption) {
		var found corev1.ConfigMapList
		var names []string
		err := reader.List(ctx, &found, append(options, client.InNamespace(namespace))...)
		for _, item := range found.Items {
			names = append(names, item.Name)
		}
		// A native cache has no order.
		slices.Sort(names)
		note(call, err, names)
	}

	seed := named("")
	err := c.Get(ctx, key("seed"), seed)
	note("cached get", err, seed.Kind, seed.Data, seed.Labels, len(seed.ManagedFields))
	note("cached get of nothing", c.Get(ctx, key("nothing"), named("")))
	// Natively, the kind of error depends on whether the cache is limited to some namespaces.
	note("cached get with no namespace finds it", nil, c.Get(ctx, client.ObjectKey{Name: "seed"}, named("")) == nil)

	list("cached list of some that a cache may leave out", c, client.HasLabels{"rare"})
	list("list from a second cache", second)
	list("list by index", c, client.MatchingFields{colourIndex: "red"})
	list("list by no index", c, client.MatchingFields{"other": "red"})
	metadata := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
	err = live.Get(ctx, key("seed"), metadata)
	note("get of metadata", err, metadata.Kind, metadata.Name)
	untyped := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap"}}
	err = c.Get(ctx, key("seed"), untyped)
	note("unstructured get", err, untyped.Object["data"])

	a := named("a")
	err = c.Create(ctx, a)
	note("create", err, a.Kind, a.UID != "")
	note("create again", c.Create(ctx, named("a")))
	note("create with a bad name", c.Create(ctx, named("A_")))
	stale := a.DeepCopy()
	a.Data = map[string]string{"one": "1"}
	err = c.Update(ctx, a)
	note("update", err, a.Data, a.ResourceVersion != stale.ResourceVersion)
	note("update that changes nothing", c.Update(ctx, a.DeepCopy()))
	note("stale update", c.Update(ctx, stale.DeepCopy()))
	note("update of nothing", c.Update(ctx, named("nothing")))
	changed := stale.DeepCopy()
	changed.Data = map[string]string{"two": "2"}
	note("stale patch with a lock", c.Patch(ctx, changed.DeepCopy(), client.MergeFromWithOptions(stale, client.MergeFromWithOptimisticLock{})))
	err = c.Patch(ctx, changed, client.MergeFrom(stale))
	note("merge patch", err, changed.Data)
	err = c.Patch(ctx, a, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "remove", "path": "/data/one"}]`)))
	note("JSON patch", err, a.Data)
	note("patch of nothing", c.Patch(ctx, named("nothing"), client.RawPatch(types.StrategicMergePatchType, []byte(`{}`))))

	applied := func(value string) *applyv1.ConfigMapApplyConfiguration {
		return applyv1.ConfigMap("b", namespace).WithData(map[string]string{"v": value})
	}
	note("apply", c.Apply(ctx, applied("1"), client.FieldOwner("conformance.example.com/a-long-name/first")))
	note("apply against another owner", c.Apply(ctx, applied("2"), client.FieldOwner("conformance.example.com/a-long-name/second")))
	note("forced apply", c.Apply(ctx, applied("2"), client.FieldOwner("conformance.example.com/a-long-name/second"), client.ForceOwnership))
	generated := named("")
	generated.GenerateName = "g-"
	err = c.Create(ctx, generated)
	note("create with a generated name", err, len(generated.Name))
	note("delete of another uid", c.Delete(ctx, generated, client.Preconditions{UID: new(types.UID("other"))}))
	note("delete", c.Delete(ctx, generated))
	note("delete again", c.Delete(ctx, generated))
	note("update of what is deleted", c.Update(ctx, generated.DeepCopy()))
	note("locked patch of what is deleted", c.Patch(ctx, generated.DeepCopy(), client.MergeFromWithOptions(generated, client.MergeFromWithOptimisticLock{})))
	owned := named("owned")
	result, err := controllerutil.CreateOrUpdate(ctx, c, owned, func() error {
		return controllerutil.SetControllerReference(seed, owned, mgr.GetScheme())
	})
	note("create or update", err, result)

	tried := named("tried")
	err = c.Create(ctx, tried, client.DryRunAll)
	note("dry create", err, tried.UID != "", apierrors.IsNotFound(live.Get(ctx, key("tried"), named(""))))
	err = c.Patch(ctx, tried, client.RawPatch(types.MergePatchType, []byte(`{}`)), client.DryRunAll)
	note("dry patch of nothing", err)
	err = c.Delete(ctx, a, client.DryRunAll)
	note("dry delete", err, live.Get(ctx, key("a"), a), managers(a))
	unknown := client.RawPatch(types.MergePatchType, []byte(`{"unknown": 1}`))
	note("strict patch", c.Patch(ctx, a, unknown, client.FieldValidation("Strict")))
	note("lenient patch", c.Patch(ctx, a, unknown))
	var page corev1.ConfigMapList
	err = live.List(ctx, &page, client.InNamespace(namespace), client.HasLabels{"made"}, client.Limit(1))
	note("first page", err, len(page.Items))
	list("second page", live, client.HasLabels{"made"}, client.Limit(1), client.Continue(page.Continue))
	var secrets corev1.SecretList
	err = live.List(ctx, &secrets, client.InNamespace(namespace), client.MatchingFields{"type": "example.com/rare"})
	note("live list by a field", err, len(secrets.Items))

	deployment := appliedDeployment(namespace)
	note("apply of a Deployment", c.Apply(ctx, deployment, client.FieldOwner("first")))
	stored := &appsv1.Deployment{}
	err = live.Get(ctx, key("d"), stored)
	note("get of a Deployment", err, managers(stored)[0])
	scale := &autoscalingv1.Scale{}
	err = c.SubResource("scale").Get(ctx, stored, scale)
	note("get of a subresource", err, scale.Spec.Replicas)
	err = c.SubResource("scale").Patch(ctx, stored, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`)), client.WithSubResourceBody(scale))
	note("patch of a subresource", err, scale.Spec.Replicas)
	note("delete in the background", c.Delete(ctx, stored, client.PropagationPolicy(metav1.DeletePropagationBackground)))

	mapping, err := c.RESTMapper().RESTMapping(schema.GroupKind{Group: "apps", Kind: "Deployment"})
	note("mapping", err, mapping.Resource, mapping.Scope.Name())
	_, err = c.RESTMapper().RESTMapping(schema.GroupKind{Group: "none.example.com", Kind: "None"}, "v1")
	note("mapping of no kind", nil, meta.IsNoMatchError(err))
	own, err := client.New(config.GetConfigOrDie(), client.Options{})
	note("get by a client that discovers", errors.Join(err, own.Get(ctx, key("seed"), seed)), len(seed.ManagedFields))
	note("reconcile id", nil, len(controller.ReconcileIDFromContext(ctx)))

	b, err := kubernetes.NewForConfigOrDie(mgr.GetConfig()).CoreV1().ConfigMaps(namespace).Get(ctx, "b", metav1.GetOptions{})
	note("get by a clientset", err, b.Data, managers(b))
	list("live list", live, client.HasLabels{"made"})
	list("live list by name", live, client.MatchingFields{"metadata.name": "b"})
	note("delete of all in no namespace", c.DeleteAllOf(ctx, named(""), client.HasLabels{"made"}))
	note("delete of all", c.DeleteAllOf(ctx, named(""), client.InNamespace(namespace), client.HasLabels{"made"}))
	list("live list afterwards", live, client.HasLabels{"made"})
	return lines
}

func managers(object client.Object) (names []string) {
	for _, entry := range object.GetManagedFields() {
		names = append(names, entry.Manager)
	}
	return names
}

// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=apps,resources=deployments/scale,verbs=get;patch

func appliedDeployment(namespace string) *applyappsv1.DeploymentApplyConfiguration {
	labels := map[string]string{"app": "d"}
	pod := applyv1.PodTemplateSpec().WithLabels(labels).WithSpec(applyv1.PodSpec().WithContainers(applyv1.Container().WithName("d").WithImage("d")))
	spec := applyappsv1.DeploymentSpec().WithSelector(applymetav1.LabelSelector().WithMatchLabels(labels)).WithTemplate(pod)
	return applyappsv1.Deployment("d", namespace).WithSpec(spec)
}
