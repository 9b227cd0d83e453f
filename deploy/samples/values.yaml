# Values for mpsd's chart, for a node of four GPUs or more: GPUs 0 and 1 have two tiers of MPS
# share, GPU 2 is time-sliced, and the rest are offered whole, as nvidia.com/gpu.
config:
  sharing:
    mps:
      resources:
        - name: gpu
          devices: [0, 1]
          tiers:
            - {rename: gpu-large, replicas: 1, activeThreadPercentage: 50, pinnedDeviceMemoryLimit: 50%}
            - {rename: gpu-small, replicas: 5, activeThreadPercentage: 10, pinnedDeviceMemoryLimit: 10%}
    timeSlicing:
      resources:
        - {name: gpu, devices: [2], rename: gpu-dev, replicas: 10}
