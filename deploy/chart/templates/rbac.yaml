apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "oarlock.account" . | nindent 2 }}
  labels:
    {{- include "oarlock.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "oarlock.namespaced" . | nindent 2 }}
rules:
  # Some clusters ask for `delete` of whoever changes a Lease's owner references.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
  # Modules, and pull secrets.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "oarlock.namespaced" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oarlock}
subjects:
  - kind: ServiceAccount
    {{- include "oarlock.account" . | nindent 4 }}
{{- if not .Values.folder }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "oarlock.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [oarlock.dev], resources: [plugins], verbs: [list, watch]}
  - {apiGroups: [oarlock.dev], resources: [plugins/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "oarlock.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: oarlock}
subjects:
  - kind: ServiceAccount
    {{- include "oarlock.account" . | nindent 4 }}
{{- end }}
