# Generated from the host's types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: plugins.oarlock.dev
spec:
  group: oarlock.dev
  names:
    kind: Plugin
    plural: plugins
    singular: plugin
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="KeysFailing")].status
      name: Failing
      type: string
    - jsonPath: .status.columns.led
      name: Led
      type: string
    - jsonPath: .status.columns.module
      name: Module
      type: string
    - jsonPath: .status.columns.moved
      name: Moved
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.units[0].leader
      name: Leader
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A controller that oarlock runs. Whoever may write one can use all of the host's
          rights.
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: Which module to run, for which classes, with what config and with what access.
            properties:
              classes:
                description: For a module that runs per class. Each has its own Lease, queue and metrics.
                items:
                  properties:
                    config:
                      description: "Merged over the plugin's config: maps merge by key, and null removes a key."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    default:
                      description: Also takes the objects that name no class.
                      type: boolean
                    name:
                      description: >-
                        A name that splits a kind's objects between controllers, such as an ingress
                        class.
                      type: string
                    shards:
                      description: In place of the plugin's.
                      maximum: 64
                      minimum: 1
                      type: integer
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: >-
                      it has an unknown field, or a blank list; the fields are config, default, name,
                      shards
                    rule: "size(dyn(self)) == (has(self.config) ? 1 : 0) + (has(self.default) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.shards) ? 1 : 0)"
                type: array
              config:
                description: "Given to the module, which checks it. It is not secret: keep credentials in Secrets."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              grants:
                description: "What the plugin may do, as RBAC rules. Left out: nothing."
                items:
                  description: An RBAC rule, which may name its own namespaces.
                  properties:
                    apiGroups:
                      items:
                        type: string
                      minItems: 1
                      type: array
                    namespaces:
                      description: "Left out: the plugin's namespaces. `*` stands for all but the host's own."
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    resourceNames:
                      description: "Empty: any name."
                      items:
                        type: string
                      nullable: true
                      type: array
                    resources:
                      items:
                        type: string
                      minItems: 1
                      type: array
                    verbs:
                      items:
                        enum:
                        - get
                        - list
                        - watch
                        - create
                        - update
                        - patch
                        - delete
                        - "*"
                        type: string
                      minItems: 1
                      type: array
                  required:
                  - apiGroups
                  - resources
                  - verbs
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: >-
                      it has an unknown field, or a blank list; the fields are apiGroups, namespaces,
                      resourceNames, resources, verbs
                    rule: "size(dyn(self)) == (has(self.apiGroups) ? 1 : 0) + (has(self.namespaces) ? 1 : 0) + (has(self.resourceNames) ? 1 : 0) + (has(self.resources) ? 1 : 0) + (has(self.verbs) ? 1 : 0)"
                type: array
              limits:
                description: What the plugin's reconciles may use.
                properties:
                  memory:
                    description: "Per reconcile, and per call of a webhook. Left out: 64Mi."
                    x-kubernetes-int-or-string: true
                  timeout:
                    description: "Per reconcile. Left out: 30s."
                    type: string
                  workers:
                    description: "Reconciles at once, per unit or shard. Left out: 16."
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: >-
                    it has an unknown field, or a blank list; the fields are memory, timeout,
                    workers
                  rule: "size(dyn(self)) == (has(self.memory) ? 1 : 0) + (has(self.timeout) ? 1 : 0) + (has(self.workers) ? 1 : 0)"
              module:
                description: "Where the module is: exactly one of path, oci and configMap."
                properties:
                  configMap:
                    description: >-
                      A key of the binary data of a config map in the host's namespace. It may be
                      gzipped.
                    properties:
                      key:
                        type: string
                      name:
                        description: The name of an object.
                        type: string
                      rest:
                        description: The config maps in which the same key has the rest of the bytes, in order.
                        items:
                          description: The name of an object.
                          type: string
                        type: array
                    required:
                    - name
                    - key
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: it has an unknown field, or a blank list; the fields are key, name, rest
                      rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.rest) ? 1 : 0)"
                  digest:
                    description: The SHA-256 of the .wasm file, as sha256:HEX. Any other module is refused.
                    type: string
                  oci:
                    description: An artifact in an OCI registry.
                    properties:
                      caFrom:
                        description: Trusted for this registry, beside the system's authorities.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          configMap:
                            properties:
                              key:
                                type: string
                              name:
                                type: string
                              namespace:
                                description: "Left out: the host's own."
                                type: string
                            required:
                            - name
                            - key
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                            - message: it has an unknown field, or a blank list; the fields are key, name, namespace
                              rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                          secret:
                            properties:
                              key:
                                type: string
                              name:
                                type: string
                              namespace:
                                description: "Left out: the host's own."
                                type: string
                            required:
                            - name
                            - key
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            x-kubernetes-validations:
                            - message: it has an unknown field, or a blank list; the fields are key, name, namespace
                              rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        x-kubernetes-validations:
                        - message: it has an unknown field, or a blank list; the fields are configMap, secret
                          rule: "size(dyn(self)) == (has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0)"
                      plainHttp:
                        description: Use HTTP without TLS, which is otherwise done only on loopback with no caFrom.
                        type: boolean
                      pullSecret:
                        description: >-
                          A Secret of the type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg,
                          in the host's namespace.
                        type: string
                      ref:
                        description: >-
                          REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX. A tag is resolved when the spec
                          changes.
                        type: string
                    required:
                    - ref
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: >-
                        it has an unknown field, or a blank list; the fields are caFrom, plainHttp,
                        pullSecret, ref
                      rule: "size(dyn(self)) == (has(self.caFrom) ? 1 : 0) + (has(self.plainHttp) ? 1 : 0) + (has(self.pullSecret) ? 1 : 0) + (has(self.ref) ? 1 : 0)"
                  path:
                    description: A file, relative to the manifest. Only in a plugin folder.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: >-
                    set exactly one of oci and configMap, and to change sources set the old one to
                    null; path works only in a plugin folder
                  rule: "!has(self.path) && has(self.oci) != has(self.configMap)"
                - message: >-
                    it has an unknown field, or a blank list; the fields are configMap, digest,
                    oci, path
                  rule: "size(dyn(self)) == (has(self.configMap) ? 1 : 0) + (has(self.digest) ? 1 : 0) + (has(self.oci) ? 1 : 0) + (has(self.path) ? 1 : 0)"
              namespaces:
                description: "Where primaries live, and each grant's default. Left out: all but the host's own."
                items:
                  description: The name of a namespace.
                  type: string
                minItems: 1
                nullable: true
                type: array
              nativeLease:
                description: >-
                  The Lease of a native operator that does the same work. The plugin reconciles
                  only while it holds that too.
                properties:
                  name:
                    description: The name of an object.
                    type: string
                  namespace:
                    description: The name of a namespace.
                    type: string
                required:
                - namespace
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: it has an unknown field, or a blank list; the fields are name, namespace
                  rule: "size(dyn(self)) == (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
              network:
                description: "The origins, pods and Services that the plugin may reach. Left out: nowhere."
                items:
                  description: An entry of `spec.network`. It has one of `origin`, `pods` and `services`.
                  properties:
                    addresses:
                      description: >-
                        The ranges that an origin with a wildcard may reach besides public addresses,
                        as 10.0.0.0/8.
                      items:
                        description: A range of addresses, as `10.0.0.0/8`.
                        type: string
                      type: array
                    caFrom:
                      description: Trusted in place of the system's authorities.
                      maxProperties: 1
                      minProperties: 1
                      properties:
                        configMap:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            namespace:
                              description: "Left out: the host's own."
                              type: string
                          required:
                          - name
                          - key
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: it has an unknown field, or a blank list; the fields are key, name, namespace
                            rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                        secret:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            namespace:
                              description: "Left out: the host's own."
                              type: string
                          required:
                          - name
                          - key
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: it has an unknown field, or a blank list; the fields are key, name, namespace
                            rule: "size(dyn(self)) == (has(self.key) ? 1 : 0) + (has(self.name) ? 1 : 0) + (has(self.__namespace__) ? 1 : 0)"
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: it has an unknown field, or a blank list; the fields are configMap, secret
                        rule: "size(dyn(self)) == (has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0)"
                    namespaces:
                      description: "Where those pods or Services may be. Left out: in the primary's namespace."
                      items:
                        type: string
                      nullable: true
                      type: array
                    origin:
                      description: >-
                        Allows HTTP to this scheme, host and port. The host may be * or *.DOMAIN, and
                        the port may be *.
                      type: string
                    pods:
                      description: Allows HTTP and TCP to the pods that match this label selector.
                      type: string
                    ports:
                      description: The ports of those pods or Services.
                      items:
                        maximum: 65535
                        minimum: 1
                        type: integer
                      type: array
                    proxy:
                      description: An HTTP proxy through which the origin is reached, as http://HOST:PORT.
                      type: string
                    services:
                      description: Allows HTTP and TCP to the Services that match this label selector.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: >-
                      it has an unknown field, or a blank list; the fields are addresses, caFrom,
                      namespaces, origin, pods, ports, proxy, services
                    rule: "size(dyn(self)) == (has(self.addresses) ? 1 : 0) + (has(self.caFrom) ? 1 : 0) + (has(self.namespaces) ? 1 : 0) + (has(self.origin) ? 1 : 0) + (has(self.pods) ? 1 : 0) + (has(self.ports) ? 1 : 0) + (has(self.proxy) ? 1 : 0) + (has(self.services) ? 1 : 0)"
                maxItems: 10000
                type: array
              rollout:
                description: How a new module or config takes over from the one that runs.
                properties:
                  enabled:
                    description: "With false, a new version takes every key at once, and is never rolled back. Left out: true."
                    type: boolean
                  steps:
                    description: "A last step with all other keys follows these. Left out: 1 and 30 percent, with no pause."
                    items:
                      description: >-
                        The keys that move, beside those of the earlier steps. It has one of percent
                        and namespaces.
                      properties:
                        namespaces:
                          description: The keys in these namespaces.
                          items:
                            description: The name of a namespace.
                            type: string
                          minItems: 1
                          nullable: true
                          type: array
                        pause:
                          description: >-
                            How long to wait once they have run, as in 10m; or manual, to wait for `oarlock
                            rollout promote`.
                          pattern: ^(manual|([0-9]+(ms|s|m|h))+)$
                          type: string
                        percent:
                          description: This share of each class's keys, rounded up.
                          maximum: 100
                          minimum: 0
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: give exactly one of percent and namespaces
                        rule: has(self.percent) != has(self.namespaces)
                      - message: >-
                          it has an unknown field, or a blank list; the fields are namespaces, pause,
                          percent
                        rule: "size(dyn(self)) == (has(self.namespaces) ? 1 : 0) + (has(self.pause) ? 1 : 0) + (has(self.percent) ? 1 : 0)"
                    maxItems: 20
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: it has an unknown field, or a blank list; the fields are enabled, steps
                  rule: "size(dyn(self)) == (has(self.enabled) ? 1 : 0) + (has(self.steps) ? 1 : 0)"
              shards:
                description: "Splits each unit's keys over 1 to 64 Leases, so that several replicas can share them. Left out: 1."
                maximum: 64
                minimum: 1
                type: integer
              webhooks:
                description: "Which requests to the API server the plugin may see, refuse and change, within its namespaces. Left out: none."
                items:
                  description: An entry of `spec.webhooks`.
                  properties:
                    failurePolicy:
                      description: "What becomes of a request when the webhook fails. Left out: Fail for the plugin's own kinds, and Ignore for others."
                      enum:
                      - Fail
                      - Ignore
                      - null
                      type: string
                    resource:
                      description: As pods, deployments.apps or deployments.apps/scale.
                      type: string
                    types:
                      items:
                        enum:
                        - mutating
                        - validating
                        - conversion
                        type: string
                      minItems: 1
                      type: array
                  required:
                  - resource
                  - types
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: >-
                      it has an unknown field, or a blank list; the fields are failurePolicy,
                      resource, types
                    rule: "size(dyn(self)) == (has(self.failurePolicy) ? 1 : 0) + (has(self.resource) ? 1 : 0) + (has(self.types) ? 1 : 0)"
                type: array
            required:
            - module
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: >-
                it has an unknown field, or a blank list; the fields are classes, config,
                grants, limits, module, namespaces, nativeLease, network, rollout, shards, webhooks
              rule: "size(dyn(self)) == (has(self.classes) ? 1 : 0) + (has(self.config) ? 1 : 0) + (has(self.grants) ? 1 : 0) + (has(self.limits) ? 1 : 0) + (has(self.module) ? 1 : 0) + (has(self.namespaces) ? 1 : 0) + (has(self.nativeLease) ? 1 : 0) + (has(self.network) ? 1 : 0) + (has(self.rollout) ? 1 : 0) + (has(self.shards) ? 1 : 0) + (has(self.webhooks) ? 1 : 0)"
          status:
            description: What the host has made of the spec.
            properties:
              columns:
                description: Short forms, for kubectl get.
                properties:
                  led:
                    description: How many of the Leases have a leader.
                    type: string
                  module:
                    description: The start of the digest.
                    type: string
                  moved:
                    description: How many of the keys have moved to the new version, during a rollout.
                    type: string
                type: object
              conditions:
                description: |-
                  Ready is true while that generation has all keys and each of its units has a leader. `DeletionsHeld` is true while pruning
                  waits for an approval, and `KeysFailing` while keys fail or are stalled.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: Of the module that is running.
                nullable: true
                type: string
              lastGood:
                description: |-
                  The newest version that has had all keys, and has worked. While the spec is refused or rolled back, every replica
                  runs this one.
                nullable: true
                properties:
                  digest:
                    description: A module's SHA-256, as `sha256:HEX`.
                    type: string
                  generation:
                    type: integer
                  spec:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - generation
                - spec
                - digest
                type: object
              observedGeneration:
                description: The generation that the conditions are about.
                type: integer
              previous:
                description: The good version before that, to which `oarlock rollout undo` goes back.
                nullable: true
                properties:
                  digest:
                    description: A module's SHA-256, as `sha256:HEX`.
                    type: string
                  generation:
                    type: integer
                  spec:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - generation
                - spec
                - digest
                type: object
              resolved:
                description: >-
                  The module to which spec.module.oci led. Every replica runs these bytes until
                  the spec changes.
                nullable: true
                properties:
                  digest:
                    description: A module's SHA-256, as `sha256:HEX`.
                    type: string
                  generation:
                    type: integer
                  ref:
                    type: string
                required:
                - generation
                - ref
                - digest
                type: object
              units:
                description: >-
                  Each class that is running, and "" for the controllers that have none. Each
                  shard has an entry of its own.
                items:
                  properties:
                    class:
                      type: string
                    leader:
                      description: The holder of its Lease.
                      nullable: true
                      type: string
                    shard:
                      description: From 0. Left out if the unit is not split.
                      maximum: 65535
                      minimum: 0
                      nullable: true
                      type: integer
                  required:
                  - class
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: it has an unknown field; the fields are apiVersion, kind, metadata, spec, status
          rule: "size(dyn(self)) <= (has(self.status) ? 5 : 4)"
    served: true
    storage: true
    subresources:
      status: {}
