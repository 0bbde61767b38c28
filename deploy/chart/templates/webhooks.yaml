{{- if include "oarlock.webhooks" . }}
{{- $shared := printf "%s.oarlock.dev" .Release.Namespace }}
apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: oarlock-webhooks
  labels:
    {{- include "oarlock.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "oarlock.labels" . | nindent 4 }}
  ports:
    - {name: webhooks, port: 9443, targetPort: webhooks}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: oarlock-webhooks
  labels:
    {{- include "oarlock.labels" . | nindent 4 }}
rules:
  # The certificate authority that the replicas share.
  - {apiGroups: [""], resources: [secrets], resourceNames: [oarlock-webhooks], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: oarlock-webhooks
  labels:
    {{- include "oarlock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oarlock-webhooks}
subjects:
  - kind: ServiceAccount
    {{- include "oarlock.account" . | nindent 4 }}
---
# This role owns the host's two webhook configurations, so they go when the host is uninstalled. It lets the host delete
# them after the last plugin's role has gone. Only a plugin's role lets the host create or change them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $shared }}
  labels:
    {{- include "oarlock.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $shared }}]
    verbs: [get, list, watch, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $shared }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $shared }}
  labels:
    {{- include "oarlock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $shared }} }
subjects:
  - kind: ServiceAccount
    {{- include "oarlock.account" . | nindent 4 }}
{{- end }}
