# NOT YET RUN ON BOTTLEROCKET: it renders, and follows Bottlerocket's own plugin settings.
# Turn the host's plugin off first; docs/bottlerocket.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - path: mpsd.yaml
  - path: device-plugin.yaml
