# NVIDIA's device plugin and mpsd, without Helm, on nodes labelled nvidia.com/gpu.present=true.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mpsd
resources:
  - namespace.yaml
  - config.yaml
  - mpsd.yaml
  - device-plugin.yaml
