apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chosen-by-the-target
spec:
  # Replacing this pod ends the node's MPS jobs, so you choose when: drain, then delete it.
  updateStrategy:
    type: OnDelete
    rollingUpdate: null
  template:
    metadata:
      labels:
        app.kubernetes.io/component: mpsd
      annotations:
        checksum/config: null # mpsd applies an edit in place
        kubectl.kubernetes.io/default-container: mps-control-daemon-ctr
    spec:
      # That label goes when MPS is turned off, and would take the pod away in mid-drain.
      # The chart's affinity still keeps the pod to GPU nodes.
      nodeSelector:
        nvidia.com/mps.capable: null
      # MPS needs it, and mpsd finds clients and the device plugin through it.
      hostPID: true
      shareProcessNamespace: null
      terminationGracePeriodSeconds: 30 # MPSD_STOP_TIMEOUT, and time to restore the GPUs
      containers:
        - name: mps-control-daemon-ctr
          env:
            - name: MPSD_STOP_TIMEOUT
              value: 20s
            - name: MPSD_PLUGIN_PROCESS
              value: nvidia-device-plugin
            # No checksum replaces this pod after an edit, so mpsd must notice it.
            - name: MPSD_NO_WATCH
              value: "false"
          readinessProbe:
            exec:
              command: [mpsd, wait, --timeout, 1s]
            periodSeconds: 10
            timeoutSeconds: 10
          # Either of these would end every job on the node. MPS servers count as this
          # container's memory, and mpsd repairs a daemon without a restart.
          livenessProbe: null
          resources:
            limits:
              memory: null
          securityContext:
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
      volumes:
        # Their file names are how mpsd knows the names of pods.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
