# Generated from the chart.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "oarlock-system"
  name: "oarlock"
  labels:
    app.kubernetes.io/name: oarlock
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
rules:
  - {apiGroups: [oarlock.dev], resources: [plugins], verbs: [list, watch]}
  - {apiGroups: [oarlock.dev], resources: [plugins/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
# This role owns the host's two webhook configurations, so they go when the host is uninstalled. It lets the host delete
# them after the last plugin's role has gone. Only a plugin's role lets the host create or change them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: oarlock-system.oarlock.dev
  labels:
    app.kubernetes.io/name: oarlock
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [oarlock-system.oarlock.dev]
    verbs: [get, list, watch, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [oarlock-system.oarlock.dev], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: oarlock}
subjects:
  - kind: ServiceAccount
    namespace: "oarlock-system"
    name: "oarlock"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: oarlock-system.oarlock.dev
  labels:
    app.kubernetes.io/name: oarlock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: oarlock-system.oarlock.dev }
subjects:
  - kind: ServiceAccount
    namespace: "oarlock-system"
    name: "oarlock"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "oarlock-system"
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
rules:
  # Some clusters ask for `delete` of whoever changes a Lease's owner references.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
  # Modules, and pull secrets.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "oarlock-system"
  name: oarlock-webhooks
  labels:
    app.kubernetes.io/name: oarlock
rules:
  # The certificate authority that the replicas share.
  - {apiGroups: [""], resources: [secrets], resourceNames: [oarlock-webhooks], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "oarlock-system"
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oarlock}
subjects:
  - kind: ServiceAccount
    namespace: "oarlock-system"
    name: "oarlock"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "oarlock-system"
  name: oarlock-webhooks
  labels:
    app.kubernetes.io/name: oarlock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oarlock-webhooks}
subjects:
  - kind: ServiceAccount
    namespace: "oarlock-system"
    name: "oarlock"
---
apiVersion: v1
kind: Service
metadata:
  namespace: "oarlock-system"
  name: oarlock-webhooks
  labels:
    app.kubernetes.io/name: oarlock
spec:
  selector:
    app.kubernetes.io/name: oarlock
  ports:
    - {name: webhooks, port: 9443, targetPort: webhooks}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "oarlock-system"
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
spec:
  replicas: 1
  # A new pod is ready once it can run all that the old ones run. Only then does an old one release its Leases.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: oarlock
  template:
    metadata:
      labels:
        app.kubernetes.io/name: oarlock
    spec:
      serviceAccountName: "oarlock"
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: oarlock
          image: "oarlock:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --log-json
            - --namespace=oarlock-system
            - --admin-address=0.0.0.0:9780
            - --guest-memory=1Gi
            - --compile-memory=1536Mi
            - --webhook-address=0.0.0.0:9443
            - --webhook-memory=1Gi
          env:
            # Unlike a --cache-dir, this folder is done without if it stops being private, as an fsGroup can make it.
            - {name: XDG_CACHE_HOME, value: /tmp}
          ports:
            - {name: admin, containerPort: 9780}
            - {name: webhooks, containerPort: 9443}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            limits:
              memory: 6Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # For the cache of modules and compiled code, which outlasts a restart of the container.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: oarlock
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: oarlock
  labels:
    app.kubernetes.io/name: oarlock
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            namespace: "oarlock-system"
            name: "oarlock"
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, watch, create, patch]
          namespaces: ["oarlock-system"]
