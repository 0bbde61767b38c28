apiVersion: v2
name: oarlock
description: Runs Kubernetes controllers that are shipped as .wasm files
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
