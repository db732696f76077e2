{{- if and .Values.dashboards.enabled (not .Values.print) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "opwatch.name" . }}-dashboards
  labels:
    {{- include "opwatch.labels" . | nindent 4 }}
    {{- with .Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with .Values.dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data: {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
