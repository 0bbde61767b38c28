image:
  # No image is published. Build deploy/Containerfile, push it, and name it here without a tag.
  repository: oarlock
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:HEX, to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: SECRET}].
imagePullSecrets: []

# Several share the Leases, stand by for each other, and get a disruption budget.
replicas: 1

# The name of a ConfigMap of manifests. If it is set, the host runs that folder in place of Plugin resources, and the
# chart makes nothing cluster-scoped unless webhooks are turned on.
folder: ""

# Serves the plugins' webhooks on port 9443, behind the Service oarlock-webhooks. Unset: on, unless `folder` is set.
webhooks:
  enabled:

# With any key or identity here, the host runs only modules that one of them has signed. See docs/signing.md.
trust:
  # Public keys as PEM text: --set-file 'trust.keys[0]=cosign.pub'.
  keys: []
  # Keyless signers: [{issuer: URL, subject: EMAIL_OR_URL}].
  identities: []
  # The JSON text of a trusted root for those identities. Empty: that of Sigstore's public instance.
  root: ""

# All reconciles, all webhooks, two compilers at once, and 1Gi for caches add up to the limit. Change them together.
guestMemory: 1Gi
webhookMemory: 1Gi
compileMemory: 1536Mi
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 6Gi}

# Where the admin and webhook ports listen. On a cluster with only IPv6, "[::]".
adminHost: 0.0.0.0
# Further arguments of `oarlock run`, and environment variables such as RUST_LOG or HTTPS_PROXY.
extraArgs: []
env: []

serviceAccount:
  name: oarlock
  annotations: {}

# Puts the renewals of Leases on the API server's priority level for elections.
flowSchema:
  enabled: true

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
