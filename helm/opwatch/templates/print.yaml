{{- $native := not (empty (include "opwatch.isNative" .)) }}
{{- if eq .Values.print "patch" }}
# A strategic merge patch for a Deployment, StatefulSet or DaemonSet.
# Set the workload's kind and name, the inference container's name, and its own command
# in place of the last items of `command`.
{{- with .Values.app.workload }}
apiVersion: apps/v1
kind: {{ .kind }}
metadata:
  name: {{ .name | quote }}
{{- end }}
spec:
  template:
    metadata:
      labels: {{- include "opwatch.podLabels" . | nindent 8 }}
    spec:
      {{- with include "opwatch.podSpec" . }}{{ . | nindent 6 }}{{ end }}
      initContainers: {{- include (ternary "opwatch.sidecar" "opwatch.installer" $native) . | nindent 8 }}
      containers:
        - name: {{ .Values.app.container | quote }}
          command:
            {{- include "opwatch.command" . | nindent 12 }}
            {{- toStrings .Values.app.command | toYaml | nindent 12 }}
          {{- with include "opwatch.env" . }}
          env: {{- . | nindent 12 }}
          {{- end }}
          volumeMounts: {{- include "opwatch.volumeMounts" . | nindent 12 }}
        {{- if not $native }}
        {{- include "opwatch.sidecar" . | nindent 8 }}
        {{- end }}
      volumes: {{- include "opwatch.volumes" . | nindent 8 }}
{{- else if eq .Values.print "snippet" }}
# Values for a chart that takes extra containers. Rename the keys to those that it uses.
podLabels: {{- include "opwatch.podLabels" . | nindent 2 }}
{{- with include "opwatch.podSpec" . }}{{ . | nindent 0 }}{{ end }}
extraInitContainers: {{- include (ternary "opwatch.sidecar" "opwatch.installer" $native) . | nindent 2 }}
{{- if not $native }}
extraContainers: {{- include "opwatch.sidecar" . | nindent 2 }}
{{- end }}
extraVolumes: {{- include "opwatch.volumes" . | nindent 2 }}
extraVolumeMounts: {{- include "opwatch.volumeMounts" . | nindent 2 }}
extraEnv: {{- include "opwatch.env" . | default "[]" | nindent 2 }}
command:
  {{- include "opwatch.command" . | nindent 2 }}
  {{- toStrings .Values.app.command | toYaml | nindent 2 }}
{{- else if eq .Values.print "rules" }}
# A rule file for Prometheus. Rollout and peer alerts need the target labels of docs/alerts.md.
{{ include "opwatch.rules" . }}
{{- end }}
