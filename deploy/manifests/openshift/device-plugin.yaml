# SELinux keeps a confined container from the kubelet's socket and the MPS root.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-device-plugin
spec:
  template:
    spec:
      initContainers:
        - name: wait-for-mpsd
          securityContext:
            $patch: replace
            privileged: true
      containers:
        - name: nvidia-device-plugin
          env:
            - name: PASS_DEVICE_SPECS
              value: "true"
          securityContext:
            $patch: replace
            privileged: true
