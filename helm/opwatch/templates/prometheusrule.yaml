{{- if and .Values.rules.enabled (not .Values.print) }}
{{- if not (include "opwatch.hasOperator" (list . "PrometheusRule")) }}
{{ include "opwatch.leftOut" "PrometheusRule" }}
{{- else }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "opwatch.name" . }}
  labels:
    {{- include "opwatch.labels" . | nindent 4 }}
    {{- with .Values.operatorLabels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- include "opwatch.rules" . | nindent 2 }}
{{- end }}
{{- end }}
