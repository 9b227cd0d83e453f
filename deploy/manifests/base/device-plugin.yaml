# NVIDIA's plugin, unchanged. It has a pod of its own so that updating it ends no job.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nvidia-device-plugin
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: device-plugin
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mpsd
        app.kubernetes.io/component: device-plugin
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      priorityClassName: system-node-critical
      serviceAccountName: mpsd
      initContainers:
        # The plugin exits if its config is not there yet.
        - name: wait-for-mpsd
          image: registry.example.com/k8s-device-plugin:v0.20.0-mpsd
          command: [mpsd, wait, --timeout, 10m]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: mps-root
              mountPath: /mps
              readOnly: true
      containers:
        - name: nvidia-device-plugin
          image: registry.example.com/k8s-device-plugin:v0.20.0-mpsd
          command: [nvidia-device-plugin]
          env:
            - name: CONFIG_FILE
              value: /mps/plugin.yaml # written by mpsd
            - name: MPS_ROOT
              value: /run/nvidia/mps # the host's path, which beats the one in that file
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: device-plugins
              mountPath: /var/lib/kubelet/device-plugins
            - name: mps-root
              mountPath: /mps
            - name: mps-shm
              mountPath: /dev/shm
      volumes:
        - name: device-plugins
          hostPath:
            path: /var/lib/kubelet/device-plugins
            type: Directory
        - name: mps-root
          hostPath:
            path: /run/nvidia/mps
            type: DirectoryOrCreate
        - name: mps-shm
          hostPath:
            path: /run/nvidia/mps/shm
