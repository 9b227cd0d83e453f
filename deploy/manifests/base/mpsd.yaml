apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mpsd
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: mpsd
  # Replacing this pod ends the node's MPS jobs, so you choose when: drain, then delete it.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mpsd
        app.kubernetes.io/component: mpsd
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      priorityClassName: system-node-critical
      serviceAccountName: mpsd
      # MPS needs it, and mpsd finds clients and the device plugin through it.
      hostPID: true
      terminationGracePeriodSeconds: 30 # MPSD_STOP_TIMEOUT, and time to restore the GPUs
      initContainers:
        - name: mount-shm
          image: registry.example.com/k8s-device-plugin:v0.20.0-mpsd
          command: [mps-control-daemon, mount-shm]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: mps-root
              mountPath: /mps
              mountPropagation: Bidirectional
      containers:
        # No liveness probe and no memory limit: either would end every job on the node. MPS
        # servers count as this container's memory, and mpsd repairs a daemon without a restart.
        - name: mpsd
          image: registry.example.com/k8s-device-plugin:v0.20.0-mpsd
          command: [mps-control-daemon]
          env:
            - name: CONFIG_FILE
              value: /config/config.yaml
            - name: MPSD_NO_WATCH
              value: "false"
            - name: MPSD_STOP_TIMEOUT
              value: 20s
            # The plugin reads what mpsd has applied, so the two cannot disagree.
            - name: MPSD_PLUGIN_CONFIG
              value: /mps/plugin.yaml
            - name: MPSD_PLUGIN_PROCESS
              value: nvidia-device-plugin
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: compute,utility
          readinessProbe:
            exec:
              command: [mpsd, wait, --timeout, 1s]
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: mps-root
              mountPath: /mps
            - name: mps-shm
              mountPath: /dev/shm
            - name: config
              mountPath: /config
              readOnly: true
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
      volumes:
        # Their file names are how mpsd knows the names of pods.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        - name: mps-root
          hostPath:
            path: /run/nvidia/mps
            type: DirectoryOrCreate
        - name: mps-shm
          hostPath:
            path: /run/nvidia/mps/shm
        - name: config
          configMap:
            name: mpsd
