{{- /* A template, because Helm never upgrades what is in crds/. Its annotation keeps it at an uninstall. */}}
{{- if not .Values.folder }}
{{ .Files.Get "files/crd.yaml" }}
{{- end }}
