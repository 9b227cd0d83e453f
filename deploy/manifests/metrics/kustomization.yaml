# Prometheus metrics on port 9410 of each mpsd pod. List this directory under `components`, for the
# plain manifests or for NVIDIA's chart, whose DaemonSet and container have other names.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: mpsd.yaml
    target: {kind: DaemonSet, name: mpsd}
  - path: chart.yaml
    target: {kind: DaemonSet, name: .*-mps-control-daemon}
