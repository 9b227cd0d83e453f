# Prometheus metrics on port 9410 of each mpsd pod. List this directory under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: mpsd.yaml
