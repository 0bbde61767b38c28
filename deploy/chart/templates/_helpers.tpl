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

{{/*
The files that say whom the host trusts, by name. They are annotations of the pod and not a ConfigMap, because whoever
ships modules may write the ConfigMaps of this namespace. A change of them also replaces the pods.
*/}}
{{- define "oarlock.trustFiles" -}}
{{- $trust := .Values.trust | default dict }}
{{- $files := dict }}
{{- with $trust.keys }}
{{- if contains "PRIVATE KEY" (join "\n" .) }}
{{- fail "trust.keys holds a private key; give the public one, which `cosign public-key` prints" }}
{{- end }}
{{- $_ := set $files "trusted-key" (join "\n" .) }}
{{- end }}
{{- with $trust.root }}
{{- if not $trust.identities }}
{{- fail "trust.root is only for keyless signers; name them in trust.identities, or remove it" }}
{{- end }}
{{- $_ := set $files "trusted-root" . }}
{{- end }}
{{- toJson $files }}
{{- end }}
