# For a chart with dra.enabled. Each pod gets a claim of its own from a template. Add
# `runtimeClassName: nvidia` unless that runtime is the default.
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: sized, namespace: default}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mpsd.local
            capacity:
              requests: {memory: 6Gi, threads: 25}
---
# An equal share, at low priority, of a GPU from Volta on.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: background, namespace: default}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mpsd.local
            selectors:
              - cel:
                  expression: device.attributes["mpsd.local"].computeCapability.major() >= 7
      config:
        - opaque: {driver: mpsd.local, parameters: {priority: low}}
---
apiVersion: v1
kind: Pod
metadata: {name: sized, namespace: default}
spec:
  # Without `multiUser`, all pods on a GPU need the same runAsUser.
  securityContext: {runAsUser: 1000, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  terminationGracePeriodSeconds: 1  # sleep, as pid 1, ignores SIGTERM
  resourceClaims: [{name: gpu, resourceClaimTemplateName: sized}]
  containers:
    - name: sized
      image: docker.io/library/debian:12-slim
      command: [sh, -c, "env | grep -e ^CUDA_ -e ^NVIDIA_; nvidia-smi -L; exec sleep infinity"]
      resources: {claims: [{name: gpu}]}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
