apiVersion: v1
kind: Namespace
metadata:
  name: mpsd
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Neither pod calls the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mpsd
automountServiceAccountToken: false
