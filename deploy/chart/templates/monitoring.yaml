{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "oarlock.namespaced" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "oarlock.labels" . | nindent 4 }}
  ports:
    - {name: admin, port: 9780, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "oarlock.namespaced" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "oarlock.labels" . | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics}
{{- end }}
