{{/* A cluster has one host, so no name has the release's in it. */}}
{{- define "oarlock.labels" -}}
app.kubernetes.io/name: oarlock
{{- end }}

{{- define "oarlock.metadata" -}}
name: oarlock
labels:
  {{- include "oarlock.labels" . | nindent 2 }}
{{- end }}

{{- define "oarlock.namespaced" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "oarlock.metadata" . }}
{{- end }}

{{- define "oarlock.account" -}}
namespace: {{ .Release.Namespace | quote }}
name: {{ .Values.serviceAccount.name | quote }}
{{- end }}
