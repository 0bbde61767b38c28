apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: cronjob
spec:
  module:
    path: cronjob.wasm
  grants:
    - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [examples.oarlock.dev], resources: [cronjobs], verbs: [get, list, watch]}
    - {apiGroups: [examples.oarlock.dev], resources: [cronjobs/status], verbs: [patch]}
  webhooks:
    - {resource: cronjobs.examples.oarlock.dev, types: [mutating, validating, conversion]}
