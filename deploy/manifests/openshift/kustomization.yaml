# NOT YET RUN ON OPENSHIFT: it renders, and follows what the GPU Operator does there.
# The nodes need NVIDIA's driver and container toolkit, and no other device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mpsd
resources:
  - ../base
  - privileged-scc.yaml
patches:
  - path: device-plugin.yaml
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: mpsd
        labels:
          security.openshift.io/scc.podSecurityLabelSync: "false"
