apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: ingress-routes
spec:
  module:
    path: ingress-routes.wasm
  classes:
    - name: public
      config: {address: 192.0.2.10}
      default: true # also takes the Ingresses that name no class
    - name: internal
      config: {address: 192.0.2.20}
  grants:
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list, watch]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
    - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
