apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mpsd
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9410"
    spec:
      containers:
        - name: mpsd
          env:
            - name: MPSD_METRICS_LISTEN
              value: ":9410"
          ports:
            - name: metrics
              containerPort: 9410
