{{- if and (or .Values.metrics.podMonitor .Values.metrics.rules) (not .Values.metrics.enabled) }}
{{- fail "metrics.podMonitor and metrics.rules have nothing to read; set metrics.enabled=true" }}
{{- end }}
{{- $labels := merge (include "mpsd.labels" . | fromYaml) (.Values.metrics.labels | default dict) }}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "mpsd.labels" . | nindent 6 }}
      app.kubernetes.io/component: supervisor
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true # a workload's own pod and namespace
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
{{- with .Values.metrics.rules }}
{{- $rules := fromYaml . }}
{{- if not $rules.groups }}
{{- fail "metrics.rules is not a Prometheus rules file; use --set-file metrics.rules=deploy/alerts.yaml" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- with .Values.metrics.dashboard }}
{{- if not (fromJson .).panels }}
{{- fail "metrics.dashboard is not a Grafana dashboard; use --set-file metrics.dashboard=deploy/dashboard.json" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" $.Release.Name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  mpsd.json: {{ toJson . }}
{{- end }}
