{{- if .Values.dra.enabled }}
{{- if and .Values.dra.only (not .Values.plugin.only) }}
{{- fail "dra.only needs plugin.only, with the other resources: a GPU is served by one of the two" }}
{{- end }}
{{- $name := printf "%s-dra" .Release.Name }}
{{- $global := printf "%s-%s" .Release.Namespace $name }}
{{- $kubelet := clean .Values.kubeletRoot }}
{{- $paths := dict "registry" (printf "%s/plugins_registry" $kubelet) "socket" (printf "%s/plugins/mpsd.local" $kubelet) "cdi" .Values.dra.cdiDir }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mpsd.local
  labels: {{- include "mpsd.labels" . | nindent 4 }}
spec:
  selectors:
    - cel: {expression: device.driver == "mpsd.local"}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $global }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]} # a slice's owner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $global }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $global }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ .Release.Namespace | quote }}}
---
# RBAC cannot say "of its own node".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $global }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: the-driver
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - {name: spec, expression: "(object != null ? object : oldObject).spec"}
    - {name: node, expression: "request.userInfo.extra[?'authentication.kubernetes.io/node-name'][0].orValue('')"}
  validations:
    - expression: variables.spec.driver == "mpsd.local" && variables.spec.?nodeName == optional.of(variables.node)
      message: mpsd's driver may write only its own slices, on the node that it runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $global }}
  labels: {{- include "mpsd.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $global }}
  validationActions: [Deny]
---
{{ include "mpsd.daemonSet" (dict "top" . "component" "dra" "name" "dra" "account" $name) }}
      containers:
        - name: dra
          {{- include "mpsd.image" . | nindent 10 }}
          command: [mpsd, dra]
          args:
            - {{ printf "--kubelet-root=%s" $kubelet | quote }}
            - {{ printf "--cdi-dir=%s" $paths.cdi | quote }}
            - --pod-resources=/pod-resources/kubelet.sock
            - --device-list-strategy={{ .Values.plugin.deviceListStrategy }}
            {{- with .Values.dra.only }}
            - {{ printf "--resources=%s" (join "," .) | quote }}
            {{- end }}
            {{- range .Values.dra.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "mpsd.env" . | nindent 12 }}
            - {name: MPSD_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          readinessProbe:
            exec: {command: [mpsd, dra, --check]}
            {{- include "mpsd.probeTimes" . | nindent 12 }}
          resources: {{ toJson .Values.dra.resources }}
          securityContext: {{- include "mpsd.kubeletServerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: root, mountPath: {{ .Values.root | quote }}}
            - {name: pod-resources, mountPath: /pod-resources, readOnly: true}
            {{- range $volume, $path := $paths }}
            - {name: {{ $volume }}, mountPath: {{ quote $path }}}
            {{- end }}
      volumes:
        {{- include "mpsd.rootVolume" . | nindent 8 }}
        {{- include "mpsd.podResourcesVolume" . | nindent 8 }}
        {{- range $volume, $path := $paths }}
        - name: {{ $volume }}
          hostPath: {path: {{ quote $path }}, type: {{ ternary "Directory" "DirectoryOrCreate" (eq $volume "registry") }}}
        {{- end }}
{{- end }}
