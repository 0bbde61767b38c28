apiVersion: oarlock.dev/v1alpha1
kind: Plugin
metadata:
  name: registrar
spec:
  module:
    path: registrar.wasm
  config: {url: "https://directory.example.com", secretNamespace: default, secretName: directory}
  network:
    - origin: https://directory.example.com
      caFrom: {configMap: {name: directory-ca, key: ca.crt}} # leave this out to trust the system's authorities
  grants:
    - {apiGroups: [""], resources: [services], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [secrets], verbs: [get], namespaces: [default], resourceNames: [directory]}
