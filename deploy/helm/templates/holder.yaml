{{ include "mpsd.daemonSet" (dict "top" . "component" "holder" "name" "holder") }}
      {{- include "mpsd.driverPod" . | nindent 6 }}
      # On SIGTERM it stops the daemons and restores the compute modes; the supervisor only detaches.
      terminationGracePeriodSeconds: {{ add .Values.holder.stopTimeoutSeconds 30 }}
      containers:
        # No liveness probe: a restart would end every MPS job on the node.
        - name: holder
          {{- include "mpsd.image" . | nindent 10 }}
          command: [mpsd, hold]
          env:
            {{- include "mpsd.driverEnv" . | nindent 12 }}
            - {name: MPSD_STOP_TIMEOUT, value: "{{ int .Values.holder.stopTimeoutSeconds }}s"}
          resources: {{ toJson .Values.holder.resources }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          volumeMounts:
            {{- include "mpsd.driverMounts" . | nindent 12 }}
      volumes:
        {{- include "mpsd.driverVolumes" . | nindent 8 }}
