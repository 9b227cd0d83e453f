{{- /* One for each config. A new label swaps the node's supervisor, which adopts the daemons. */}}
{{- range $name := prepend (keys (.Values.configs | default dict) | sortAlpha) "default" }}
{{- with $ }}
{{- $default := eq $name "default" }}
---
{{ include "mpsd.daemonSet" (dict "top" . "component" "supervisor" "name" (ternary "supervisor" (printf "supervisor-%s" $name) $default) "labels" (dict "mpsd.local/config" $name)) }}
      {{- include "mpsd.driverPod" . | nindent 6 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: {{ .Values.configLabel | quote }}, operator: In, values: [{{ quote $name }}]}
              {{- if $default }}
              - matchExpressions:
                  - {key: {{ .Values.configLabel | quote }}, operator: DoesNotExist}
              {{- end }}
      containers:
        - name: supervisor
          {{- include "mpsd.image" . | nindent 10 }}
          command: [mpsd, run, --standalone, --holder, --on-term=detach, --when-idle=wait]
          args:
            {{- if .Values.supervisor.watchXids }}
            - --watch-xids
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - {{ printf "--metrics-listen=%s:%d" .Values.metrics.address (int .Values.metrics.port) | quote }}
            {{- end }}
            {{- if .Values.nodeLabels.enabled }}
            - --labels-file=/features.d/mpsd
            {{- if .Values.nodeLabels.addedOnly }}
            - --added-labels-only
            {{- end }}
            {{- end }}
            {{- range .Values.supervisor.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "mpsd.driverEnv" . | nindent 12 }}
            - {name: MPSD_CONFIG_FILE, value: /config/{{ $name }}.yaml}
            - {name: MPSD_STANDALONE, value: "true"} # for `kubectl exec ... mpsd doctor` too
          {{- if .Values.metrics.enabled }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          {{- end }}
          readinessProbe:
            exec: {command: [mpsd, wait, --timeout=1s]}
            {{- include "mpsd.probeTimes" . | nindent 12 }}
          resources: {{ toJson .Values.supervisor.resources }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            {{- include "mpsd.driverMounts" . | nindent 12 }}
            - {name: shm, mountPath: /dev/shm}
            - {name: config, mountPath: /config, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            {{- if .Values.nodeLabels.enabled }}
            - {name: features, mountPath: /features.d}
            {{- end }}
      volumes:
        {{- include "mpsd.driverVolumes" . | nindent 8 }}
        - name: shm
          hostPath: {path: {{ printf "%s/shm" .Values.root | clean | quote }}}
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        # Their file names are how mpsd knows the names of pods.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        {{- if .Values.nodeLabels.enabled }}
        - name: features
          hostPath: {path: {{ .Values.nodeLabels.directory | quote }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
{{- end }}
