# The chart with its default values. Set the image in a kustomization of your own that has this folder as a resource.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, crd.yaml, host.yaml]
