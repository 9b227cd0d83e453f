# Patches the output of NVIDIA's chart so that routine changes do not end jobs.
# List this directory under `components`; docs/kubernetes.md has the steps.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: mps-daemonset.yaml
    target:
      kind: DaemonSet
      name: .*-mps-control-daemon
