{{/*
The one definition of the sidecar. The example pod, the snippet and the patch are made from it.
From a chart that depends on this one: {{ include "opwatch.sidecar" .Subcharts.opwatch | nindent 8 }}
*/}}

{{- define "opwatch.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"") | quote }}
{{- end }}

{{- define "opwatch.securityContext" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* A list item for `initContainers`, or for `containers` if sidecar.native is false. */}}
{{- define "opwatch.sidecar" -}}
{{- $settings := dict "paths" .Values.volume.mountPath "listen" (printf ":%d" (int .Values.sidecar.port)) "state_dir" "/var/lib/opwatch" }}
{{- if .Values.baseline.configMap }}{{ $_ := set $settings "baseline" "/etc/opwatch/baseline/baseline.json" }}{{ end }}
{{- with .Values.processMemory.pattern }}{{ $_ := set $settings "process_pattern" . }}{{ end }}
{{- if .Values.tls.secret }}
{{- $_ := set $settings "tls_cert" "/etc/opwatch/tls/tls.crt" }}{{ $_ := set $settings "tls_key" "/etc/opwatch/tls/tls.key" }}
{{- if .Values.tls.clientAuth }}{{ $_ := set $settings "tls_client_ca" "/etc/opwatch/tls/ca.crt" }}{{ end }}
{{- else if .Values.tls.clientAuth }}{{ fail "tls.clientAuth needs tls.secret" }}
{{- end -}}
- name: opwatch
  image: {{ include "opwatch.image" . }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- if .Values.sidecar.native }}
  restartPolicy: Always
  {{- end }}
  args:
    - serve
    {{- range $name, $value := .Values.sidecar.labels }}
    - {{ printf "--label=%s=%s" $name $value | replace "$" "$$" | quote }}
    {{- end }}
  env:
    {{- range $key, $value := mergeOverwrite $settings (deepCopy .Values.sidecar.settings) }}
    - name: OPWATCH_{{ upper $key }}
      value: {{ ternary (join "," $value) (ternary $value (toJson $value) (kindIs "string" $value)) (kindIs "slice" $value) | replace "$" "$$" | quote }}
    {{- end }}
  ports:
    - name: opwatch
      containerPort: {{ .Values.sidecar.port }}
  lifecycle:
    postStart:
      exec:
        # Reclaiming needs write access, whatever user the application runs as.
        command: [sh, -c, 'umask 0; touch -a "$0" || true', {{ include "opwatch.log" . }}]
  livenessProbe:
    httpGet:
      path: /healthz
      port: opwatch
      scheme: {{ ternary "HTTP" "HTTPS" (empty .Values.tls.secret) }}
    periodSeconds: 20
    timeoutSeconds: 10
    failureThreshold: 6
  resources:
    {{- range list "requests" "limits" }}
    {{ . }}:
      cpu: {{ $.Values.sidecar.cpu | quote }}
      memory: {{ $.Values.sidecar.memory | quote }}
    {{- end }}
  securityContext:
    runAsUser: {{ int .Values.sidecar.runAsUser }}
    runAsGroup: {{ int .Values.sidecar.runAsUser }}
    {{- include "opwatch.securityContext" . | nindent 4 }}
  volumeMounts:
    {{- include "opwatch.volumeMounts" . | nindent 4 }}
    - name: opwatch-state
      mountPath: /var/lib/opwatch
    # Kubernetes adds the pod's API token to each container that has nothing mounted here.
    - name: opwatch-no-token
      mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      readOnly: true
    {{- if .Values.baseline.configMap }}
    - name: opwatch-baseline
      mountPath: /etc/opwatch/baseline
      readOnly: true
    {{- end }}
    {{- if .Values.tls.secret }}
    - name: opwatch-tls
      mountPath: /etc/opwatch/tls
      readOnly: true
    {{- end }}
{{- end }}

{{/* List items for the pod's `volumes`. On disk: a memory volume is charged to the inference container. */}}
{{- define "opwatch.volumes" -}}
- name: opwatch-logs
  emptyDir:
    sizeLimit: {{ .Values.volume.sizeLimit | quote }}
- name: opwatch-state
  emptyDir:
    sizeLimit: 256Mi
- name: opwatch-no-token
  emptyDir:
    sizeLimit: 1Mi
{{- with .Values.baseline.configMap }}
- name: opwatch-baseline
  configMap:
    name: {{ . | quote }}
    optional: true
{{- end }}
{{- with .Values.tls.secret }}
- name: opwatch-tls
  secret:
    secretName: {{ . | quote }}
{{- end }}
{{- end }}

{{/* Fields of the pod's spec that some options need. Often empty. */}}
{{- define "opwatch.podSpec" -}}
{{- if .Values.processMemory.pattern -}}
shareProcessNamespace: true
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "opwatch.podLabels" -}}
{{ toYaml .Values.podLabels }}
{{- end }}

{{- define "opwatch.log" -}}
{{ printf "%s/verbose.log" .Values.volume.mountPath | quote }}
{{- end }}

{{/* The next three are list items for the inference container. */}}

{{- define "opwatch.volumeMounts" -}}
- name: opwatch-logs
  mountPath: {{ .Values.volume.mountPath | quote }}
{{- end }}

{{- define "opwatch.env" -}}
{{- $env := list }}
{{- range $name, $value := .Values.app.env }}{{ $env = append $env (dict "name" $name "value" (toString $value)) }}{{ end -}}
{{ if $env }}{{ toYaml $env }}{{ end }}
{{- end }}

{{/* Put these before the application's own command. After `exec`, signals and the exit code are its own. */}}
{{- define "opwatch.command" -}}
- sh
- -c
- '(umask 0; : >>"$0"); exec "$@" >>"$0"'
- {{ include "opwatch.log" . }}
{{- end }}

{{- define "opwatch.labels" -}}
app.kubernetes.io/name: opwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "opwatch.name" -}}
{{ ternary .Release.Name (printf "%s-opwatch" .Release.Name) (contains "opwatch" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}
