apiVersion: examples.oarlock.dev/v1
kind: Valkey
metadata:
  name: cache
spec:
  replicas: 3
