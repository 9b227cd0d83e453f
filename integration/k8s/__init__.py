"""The image and the manifests on a real kubelet, in a QEMU guest."""
