# Not from a configMapGenerator: a hashed name would change the pod template with every edit.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mpsd
data:
  config.yaml: |
    version: v1
    sharing:
      mps:
        resources:
          - name: nvidia.com/gpu
            replicas: 4
