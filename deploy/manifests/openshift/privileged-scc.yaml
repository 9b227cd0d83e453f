apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mpsd-privileged
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:privileged
subjects:
  - kind: ServiceAccount
    name: mpsd
