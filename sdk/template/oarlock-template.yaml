apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: oarlock-template
spec:
  module:
    path: oarlock-template.wasm
  grants:
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [oarlock-template.example.com], resources: [greetings], verbs: [get, list, watch]}
    - {apiGroups: [oarlock-template.example.com], resources: [greetings/status], verbs: [patch]}
