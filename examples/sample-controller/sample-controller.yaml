apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: sample-controller
spec:
  module:
    path: sample-controller.wasm
  grants:
    - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [samplecontroller.k8s.io], resources: [foos], verbs: [get, list, watch]}
    - {apiGroups: [samplecontroller.k8s.io], resources: [foos/status], verbs: [patch]}
