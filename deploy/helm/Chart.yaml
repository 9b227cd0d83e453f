apiVersion: v2
name: mpsd
description: MPS shares, time-sliced replicas and whole NVIDIA GPUs, with no other device plugin
type: application
version: 0.2.0-dev0
appVersion: 0.2.0.dev0
kubeVersion: ">=1.28.0-0"
