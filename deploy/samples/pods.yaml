# A pod for each resource of values.yaml. They have one runAsUser, since a control daemon serves one
# uid at a time. Add `runtimeClassName: nvidia` unless that runtime is the default.
---
apiVersion: v1
kind: Pod
metadata: {name: gpu-large, namespace: default}
spec:
  securityContext: {runAsUser: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  terminationGracePeriodSeconds: 1  # sleep, as pid 1, ignores SIGTERM
  containers:
    - name: gpu-large
      image: docker.io/library/debian:12-slim
      command: [sh, -c, "env | grep -e ^CUDA_ -e ^NVIDIA_; nvidia-smi -L; exec sleep infinity"]
      resources: {limits: {nvidia.com/gpu-large: 1}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata: {name: gpu-small, namespace: default}
spec:
  securityContext: {runAsUser: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  terminationGracePeriodSeconds: 1  # sleep, as pid 1, ignores SIGTERM
  containers:
    - name: gpu-small
      image: docker.io/library/debian:12-slim
      command: [sh, -c, "env | grep -e ^CUDA_ -e ^NVIDIA_; nvidia-smi -L; exec sleep infinity"]
      resources: {limits: {nvidia.com/gpu-small: 1}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata: {name: gpu-dev, namespace: default}
spec:
  securityContext: {runAsUser: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  terminationGracePeriodSeconds: 1  # sleep, as pid 1, ignores SIGTERM
  containers:
    - name: gpu-dev
      image: docker.io/library/debian:12-slim
      command: [sh, -c, "env | grep -e ^CUDA_ -e ^NVIDIA_; nvidia-smi -L; exec sleep infinity"]
      resources: {limits: {nvidia.com/gpu-dev: 1}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata: {name: gpu, namespace: default}
spec:
  securityContext: {runAsUser: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  terminationGracePeriodSeconds: 1  # sleep, as pid 1, ignores SIGTERM
  containers:
    - name: gpu
      image: docker.io/library/debian:12-slim
      command: [sh, -c, "env | grep -e ^CUDA_ -e ^NVIDIA_; nvidia-smi -L; exec sleep infinity"]
      resources: {limits: {nvidia.com/gpu: 1}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
