{{ include "mpsd.daemonSet" (dict "top" . "component" "plugin" "name" "plugin") }}
      containers:
        - name: plugin
          {{- include "mpsd.image" . | nindent 10 }}
          command: [mpsd, device-plugin]
          args:
            - --device-list-strategy={{ .Values.plugin.deviceListStrategy }}
            - --allocation-policy={{ .Values.plugin.allocationPolicy }}
            {{- with .Values.plugin.only }}
            - {{ printf "--resources=%s" (join "," .) | quote }}
            {{- end }}
            {{- if and .Values.dra.enabled (not .Values.plugin.only) }}
            - --leave-to-dra
            {{- end }}
            {{- range .Values.plugin.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "mpsd.env" . | nindent 12 }}
          readinessProbe:
            exec: {command: [mpsd, device-plugin, --check]}
            {{- include "mpsd.probeTimes" . | nindent 12 }}
          resources: {{ toJson .Values.plugin.resources }}
          securityContext: {{- include "mpsd.kubeletServerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: root, mountPath: {{ .Values.root | quote }}}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        {{- include "mpsd.rootVolume" . | nindent 8 }}
        # The kubelet keeps this one here whatever its --root-dir.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        {{- include "mpsd.podResourcesVolume" . | nindent 8 }}
