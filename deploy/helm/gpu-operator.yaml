# Values for this chart beside the GPU Operator, whose own values need: devicePlugin.enabled=false
runtimeClassName: nvidia
driverRoot: /run/nvidia/driver # or /, if the Operator does not install the driver
nodeSelector:
  # The Operator changes this label to clear a node for a driver upgrade.
  nvidia.com/gpu.deploy.device-plugin: "true"
nodeLabels:
  addedOnly: true
