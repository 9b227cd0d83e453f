apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-device-plugin
spec:
  template:
    spec:
      containers:
        - name: nvidia-device-plugin
          # Bottlerocket honours NVIDIA_VISIBLE_DEVICES in privileged containers only. So the
          # plugin must be one, and must name a workload's GPUs by mounts.
          env:
            - name: DEVICE_LIST_STRATEGY
              value: volume-mounts
            - name: DEVICE_ID_STRATEGY
              value: index
            - name: PASS_DEVICE_SPECS
              value: "true"
          securityContext:
            $patch: replace
            privileged: true
