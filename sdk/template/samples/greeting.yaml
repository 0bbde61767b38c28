apiVersion: oarlock-template.example.com/v1
kind: Greeting
metadata:
  name: world
spec:
  name: World
