# Values for NVIDIA's nvidia-device-plugin chart. Give this file after your own.
# The image is the one that deploy/Containerfile builds; to go back, leave this file out.
image:
  repository: registry.example.com/k8s-device-plugin
  tag: v0.20.0-mpsd
