# None of its pods calls the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
data:
  {{- range $name, $config := set (deepCopy (.Values.configs | default dict)) "default" .Values.config }}
  {{- if not (kindIs "string" $config) }}
  {{- $config = mergeOverwrite (dict "version" "v1") ($config | default dict) | toYaml }}
  {{- end }}
  {{- dict (printf "%s.yaml" $name) $config | toYaml | nindent 2 }}
  {{- end }}
