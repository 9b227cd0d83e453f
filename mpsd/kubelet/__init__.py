"""The kubelet's side: servers that read the published status and write holds."""
