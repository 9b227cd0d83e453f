apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: chosen-by-the-target
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9410"
    spec:
      containers:
        - name: mps-control-daemon-ctr
          env:
            - name: MPSD_METRICS_LISTEN
              value: 0.0.0.0:9410 # "[::]:9410" where pods have IPv6 addresses
          ports:
            - name: metrics
              containerPort: 9410
