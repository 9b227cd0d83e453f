# Built with: docker build -f deploy/Containerfile --target standalone
image:
  repository: registry.example.com/mpsd
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# mpsd's config, as YAML or as text; see docs/configuration.md. Empty offers every GPU whole.
# An edit is applied in place. Without `multiUser`, the pods on one daemon need the same runAsUser.
config: {}
# More configs, by name, for the nodes whose `configLabel` has that name as its value.
configs: {}
configLabel: nvidia.com/device-plugin.config

# On the host. Drain the nodes before changing it.
root: /run/nvidia/mps
shmSize: 50%
# Where the driver is installed, for the device files of MIG slices.
driverRoot: /
kubeletRoot: /var/lib/kubelet
# NVIDIA's container runtime, unless it is the default.
runtimeClassName: ""

# A node that stops matching loses the holder, and with it its MPS jobs.
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}
logFormat: text
probes:
  periodSeconds: 30
  timeoutSeconds: 10

supervisor:
  # Withdraw a GPU after a fatal Xid. It keeps the driver open, which blocks a GPU reset.
  watchXids: false
  # More flags of `mpsd run`, such as --drain-timeout=1h.
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}

plugin:
  deviceListStrategy: envvar
  allocationPolicy: spread
  # The resource names to serve. Empty serves all.
  only: []
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 192Mi}

# Shares of any size, by ResourceClaim; see docs/dra.md. It takes the MPS devices that have a daemon
# of their own from the plugin, whose deviceListStrategy it follows.
dra:
  enabled: false
  # The resource names to serve, with the others in plugin.only. Empty serves all that it can.
  only: []
  cdiDir: /var/run/cdi
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 56Mi}
    limits: {memory: 192Mi}

holder:
  # When its pod is deleted, clients get half of this to finish.
  stopTimeoutSeconds: 20
  # It takes no limits: the MPS servers run here, and their death ends every job.
  resources:
    requests: {cpu: 10m, memory: 128Mi}

metrics:
  enabled: false
  address: 0.0.0.0 # "[::]" where pods have IPv6 addresses
  port: 9410
  # These two need the Prometheus Operator. Give rules as: --set-file metrics.rules=deploy/alerts.yaml
  podMonitor: false
  rules: ""
  # For Grafana's sidecar: --set-file metrics.dashboard=deploy/dashboard.json
  dashboard: ""
  # On all three, for the selectors of your Prometheus.
  labels: {}

# Node labels, through Node Feature Discovery.
nodeLabels:
  enabled: false
  # Leave out those of gpu-feature-discovery, where it runs too.
  addedOnly: false
  directory: /etc/kubernetes/node-feature-discovery/features.d
