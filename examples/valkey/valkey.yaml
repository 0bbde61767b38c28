apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: valkey
spec:
  module:
    path: valkey.wasm
  grants:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [secrets, services], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
    - {apiGroups: [examples.oarlock.dev], resources: [valkeys], verbs: [get, list, watch]}
    - {apiGroups: [examples.oarlock.dev], resources: [valkeys/status], verbs: [patch]}
  network:
    - {pods: examples.oarlock.dev/valkey, ports: [6379]}
