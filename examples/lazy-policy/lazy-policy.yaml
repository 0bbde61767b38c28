apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: lazy-policy
spec:
  module:
    path: lazy-policy.wasm
  grants:
    - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, patch]}
    - {apiGroups: [examples.oarlock.dev], resources: [policies], verbs: [get, list, watch]}
    - {apiGroups: [examples.oarlock.dev], resources: [bindings], verbs: [get, list, watch, create, patch, delete]}
