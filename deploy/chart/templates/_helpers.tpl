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

{{/* Not empty if the host serves webhooks. `helm upgrade --reuse-values` may leave the value out altogether. */}}
{{- define "oarlock.webhooks" -}}
{{- $enabled := dig "webhooks" "enabled" nil .Values.AsMap }}
{{- if or $enabled (and (kindIs "invalid" $enabled) (not .Values.folder)) }}true{{ end }}
{{- end }}
