apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: replicator
spec:
  module:
    path: replicator.wasm
  grants:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
  # One reconcile writes every copy of a source.
  limits: {timeout: 5m}
