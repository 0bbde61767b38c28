package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

const serviceIndex = "spec.rules.http.paths.backend.service.name"

type routesReconciler struct {
	client.Client
	class, address string
}

func (r *routesReconciler) setUp(ctx context.Context, manager ctrl.Manager) error {
	services := func(object client.Object) (names []string) {
		for _, path := range servicePaths(object.(*networkingv1.Ingress)) {
			names = append(names, path.Backend.Service.Name)
		}
		return names
	}
	if err := manager.GetFieldIndexer().IndexField(ctx, &networkingv1.Ingress{}, serviceIndex, services); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&networkingv1.Ingress{}).
		Owns(&corev1.ConfigMap{}).
		Watches(&corev1.Service{}, handler.EnqueueRequestsFromMapFunc(r.usersOf)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 16}).
		Complete(r)
}

func (r *routesReconciler) usersOf(ctx context.Context, service client.Object) (requests []ctrl.Request) {
	var users networkingv1.IngressList
	err := r.List(ctx, &users, client.InNamespace(service.GetNamespace()), client.MatchingFields{serviceIndex: service.GetName()})
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "can't list the Ingresses of a Service")
	}
	for _, ingress := range users.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&ingress)})
	}
	return requests
}

func (r *routesReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var ingress networkingv1.Ingress
	if err := r.Get(ctx, request.NamespacedName, &ingress); err != nil || !r.takes(&ingress) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	routes, err := r.routes(ctx, &ingress)
	if err != nil {
		return ctrl.Result{}, err
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ingress.Namespace, Name: ingress.Name + "-routes"}}
	_, err = ctrl.CreateOrUpdate(ctx, r.Client, child, func() error {
		child.Data = map[string]string{"routes": routes}
		return ctrl.SetControllerReference(&ingress, child, r.Scheme())
	})
	wanted := []networkingv1.IngressLoadBalancerIngress{{IP: r.address}}
	if err != nil || equality.Semantic.DeepEqual(ingress.Status.LoadBalancer.Ingress, wanted) {
		return ctrl.Result{}, err
	}
	ingress.Status.LoadBalancer.Ingress = wanted
	return ctrl.Result{}, r.Status().Update(ctx, &ingress)
}

func (r *routesReconciler) takes(ingress *networkingv1.Ingress) bool {
	if class := ingress.Spec.IngressClassName; class != nil {
		return *class == r.class
	}
	return ingress.Annotations["kubernetes.io/ingress.class"] == r.class
}

// routes leaves out a path whose named port is not in its Service.
func (r *routesReconciler) routes(ctx context.Context, ingress *networkingv1.Ingress) (string, error) {
	var lines strings.Builder
	for host, path := range servicePaths(ingress) {
		backend := path.Backend.Service
		number := backend.Port.Number
		if number == 0 {
			var service corev1.Service
			err := r.Get(ctx, client.ObjectKey{Namespace: ingress.Namespace, Name: backend.Name}, &service)
			if client.IgnoreNotFound(err) != nil {
				return "", err
			}
			for _, port := range service.Spec.Ports {
				if port.Name == backend.Port.Name {
					number = port.Port
				}
			}
		}
		if number != 0 {
			fmt.Fprintf(&lines, "%s %s %s:%d\n", cmp.Or(host, "*"), cmp.Or(path.Path, "/"), backend.Name, number)
		}
	}
	return lines.String(), nil
}

// servicePaths yields each path that leads to a Service, with its host.
func servicePaths(ingress *networkingv1.Ingress) iter.Seq2[string, networkingv1.HTTPIngressPath] {
	return func(yield func(string, networkingv1.HTTPIngressPath) bool) {
		for _, rule := range ingress.Spec.Rules {
			if rule.HTTP == nil {
				continue
			}
			for _, path := range rule.HTTP.Paths {
				if path.Backend.Service != nil && !yield(rule.Host, path) {
					return
				}
			}
		}
	}
}
