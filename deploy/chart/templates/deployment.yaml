{{- $trustFiles := include "oarlock.trustFiles" . | fromJson }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- range $name, $text := $trustFiles }}
{{- $_ := set $annotations (print "oarlock.dev/" $name) $text }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "oarlock.namespaced" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A new pod is ready once it can run all that the old ones run. Only then does an old one release its Leases.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "oarlock.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "oarlock.labels" . | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | quote }}
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: oarlock
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --log-json
            - --namespace={{ .Release.Namespace }}
            - --admin-address={{ .Values.adminHost }}:9780
            - --guest-memory={{ .Values.guestMemory }}
            - --compile-memory={{ .Values.compileMemory }}
            {{- if include "oarlock.webhooks" . }}
            - --webhook-address={{ .Values.adminHost }}:9443
            - --webhook-memory={{ .Values.webhookMemory | default "1Gi" }}
            {{- end }}
            {{- if .Values.folder }}
            - --plugins=/plugins
            {{- end }}
            {{- range $name, $_ := $trustFiles }}
            - --{{ $name }}=/trust/{{ $name }}
            {{- end }}
            {{- range (.Values.trust | default dict).identities }}
            - {{ printf "--trusted-identity=%s=%s" .issuer .subject | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # Unlike a --cache-dir, this folder is done without if it stops being private, as an fsGroup can make it.
            - {name: XDG_CACHE_HOME, value: /tmp}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: admin, containerPort: 9780}
            {{- if include "oarlock.webhooks" . }}
            - {name: webhooks, containerPort: 9443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # For the cache of modules and compiled code, which outlasts a restart of the container.
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.folder }}
            - {name: plugins, mountPath: /plugins, readOnly: true}
            {{- end }}
            {{- if $trustFiles }}
            - {name: trust, mountPath: /trust, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.folder }}
        - {name: plugins, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- with $trustFiles }}
        - name: trust
          downwardAPI:
            items:
              {{- range $name, $_ := . }}
              - {path: {{ $name }}, fieldRef: {fieldPath: "metadata.annotations['oarlock.dev/{{ $name }}']"}}
              {{- end }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "oarlock.labels" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "oarlock.namespaced" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "oarlock.labels" . | nindent 6 }}
{{- end }}
