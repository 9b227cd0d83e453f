# Values for NVIDIA's gpu-operator chart. Give this file after your own.
# The image is the one that deploy/Containerfile builds; to go back, leave this file out.
devicePlugin:
  repository: registry.example.com
  image: k8s-device-plugin
  version: v0.20.0-mpsd

# The Operator undoes patches, and this is its one way to keep an upgrade from replacing the MPS
# pod under running jobs. It holds for every DaemonSet of the Operator, so it is left to you.
# daemonsets:
#   updateStrategy: OnDelete
