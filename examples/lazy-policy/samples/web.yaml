# Apply crds.yaml first. To see the Bindings: kubectl get bindings.examples.oarlock.dev
apiVersion: examples.oarlock.dev/v1
kind: Policy
metadata:
  name: web
spec:
  lazy: true
  selector:
    matchLabels: {app: web}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: {app: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - {name: web, image: nginx}
