apiVersion: v2
name: mpsd
description: MPS shares, time-sliced replicas and whole NVIDIA GPUs, with no other device plugin
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
