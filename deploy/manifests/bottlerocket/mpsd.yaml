apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mpsd
spec:
  template:
    spec:
      containers:
        - name: mpsd
          env:
            # Bottlerocket's policy denies a pod the change of label.
            - name: MPSD_SELINUX_LABEL
              value: "off"
