apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: ingress-to-gateway
spec:
  module:
    path: ingress-to-gateway.wasm
  classes:
    - name: nginx
      config:
        gateway: {className: traefik, namespace: gateways}
  grants:
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], verbs: [get, list, watch]}
    # The namespaces of the classes' Gateways.
    - {apiGroups: [gateway.networking.k8s.io], resources: [gateways], verbs: [get, list, watch, create, patch, delete], namespaces: [gateways]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [listenersets], verbs: [get, list, watch, create, patch, delete], namespaces: [gateways]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [httproutes], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [grpcroutes], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [tlsroutes], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [backendtlspolicies], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [gateway.networking.k8s.io], resources: [referencegrants], verbs: [get, list, watch, create, patch, delete]}
    # Every namespace that nginx watches, also the host's, so that no Ingress takes the paths of one that is not served.
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch], namespaces: ["*", oarlock-system]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
