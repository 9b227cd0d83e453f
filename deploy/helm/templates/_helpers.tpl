{{- define "mpsd.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "mpsd.labels" -}}
app.kubernetes.io/name: mpsd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A DaemonSet up to its pod's own fields. Takes `top`, `component`, `name`, and maybe `labels` and `account`. */}}
{{- define "mpsd.daemonSet" -}}
{{- $values := .top.Values }}
{{- $labels := merge (dict "app.kubernetes.io/component" .component) (.labels | default dict) (include "mpsd.labels" .top | fromYaml) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ printf "%s-%s" .top.Release.Name .name | quote }}
  namespace: {{ .top.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  {{- if eq .component "holder" }}
  # Replacing this pod ends the node's MPS jobs, so you choose when: drain, then delete it.
  updateStrategy: {type: OnDelete}
  {{- else }}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  {{- end }}
  template:
    metadata:
      labels: {{- toYaml (merge (dict) $labels ($values.podLabels | default dict)) | nindent 8 }}
      annotations: {{- toYaml (merge (dict "kubectl.kubernetes.io/default-container" .component) ($values.podAnnotations | default dict)) | nindent 8 }}
    spec:
      serviceAccountName: {{ .account | default .top.Release.Name | quote }}
      enableServiceLinks: false # a Service named mpsd would set MPSD_ variables
      priorityClassName: {{ $values.priorityClassName | quote }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
{{- end }}

{{- define "mpsd.env" -}}
- {name: MPSD_ROOT, value: {{ .Values.root | quote }}}
- {name: MPSD_LOG_FORMAT, value: {{ .Values.logFormat }}}
{{- end }}

{{- define "mpsd.probeTimes" -}}
periodSeconds: {{ int .Values.probes.periodSeconds }}
timeoutSeconds: {{ int .Values.probes.timeoutSeconds }}
{{- end }}

{{- define "mpsd.rootVolume" -}}
- name: root
  hostPath: {path: {{ .Values.root | quote }}, type: DirectoryOrCreate}
{{- end }}

{{- define "mpsd.podResourcesVolume" -}}
- name: pod-resources
  hostPath: {path: {{ printf "%s/pod-resources" .Values.kubeletRoot | clean | quote }}, type: Directory}
{{- end }}

{{- define "mpsd.kubeletServerSecurity" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
seLinuxOptions: {type: spc_t} # a confined container may not call the kubelet
{{- end }}

{{/* What the holder and the supervisor have in common: they use the driver, and see each other. */}}
{{- define "mpsd.driverPod" -}}
hostPID: true
{{- with .Values.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
initContainers:
  - name: mount-shm
    {{- include "mpsd.image" . | nindent 4 }}
    command: [mpsd, mount-shm, {{ printf "--root=%s" .Values.root | quote }}, {{ printf "--size=%s" .Values.shmSize | quote }}]
    securityContext: {privileged: true, readOnlyRootFilesystem: true}
    volumeMounts:
      - {name: root, mountPath: {{ .Values.root | quote }}, mountPropagation: Bidirectional}
{{- end }}

{{- define "mpsd.driverEnv" -}}
{{ include "mpsd.env" . }}
- {name: NVIDIA_VISIBLE_DEVICES, value: all}
- {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
{{- end }}

{{- define "mpsd.driverMounts" -}}
- {name: root, mountPath: {{ .Values.root | quote }}}
# A container's own /dev lacks the slices that are made after it starts.
- {name: mig-devices, mountPath: /dev/nvidia-caps}
{{- end }}

{{- define "mpsd.driverVolumes" -}}
{{ include "mpsd.rootVolume" . }}
- name: mig-devices
  hostPath: {path: {{ printf "%s/dev/nvidia-caps" .Values.driverRoot | clean | quote }}, type: DirectoryOrCreate}
{{- end }}
