apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: python-templates
spec:
  module:
    path: python-templates.wasm
  grants:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
