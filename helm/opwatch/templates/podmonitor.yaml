{{- if and .Values.podMonitor.enabled (not .Values.print) }}
{{- if not (include "opwatch.hasOperator" (list . "PodMonitor")) }}
{{ include "opwatch.leftOut" "PodMonitor" }}
{{- else }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "opwatch.name" . }}
  labels:
    {{- include "opwatch.labels" . | nindent 4 }}
    {{- with .Values.operatorLabels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "opwatch.podLabels" . | nindent 6 }}
  namespaceSelector:
    {{- with .Values.podMonitor.namespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  podMetricsEndpoints:
    {{- range $port := list "opwatch" "" }}
    {{- with $ }}
    - interval: {{ .Values.podMonitor.interval }}
      {{- if $port }}
      port: {{ $port }}
      {{- end }}
      scheme: {{ ternary "http" "https" (empty .Values.tls.secret) }}
      {{- with .Values.podMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      relabelings:
        {{- if not $port }}
        # Knative lets only the model's container declare a port.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_number]
          regex: opwatch;
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([^:]+)
          replacement: ${1}:{{ .Values.sidecar.port }}
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          replacement: "[${1}]:{{ .Values.sidecar.port }}"
          targetLabel: __address__
        {{- end }}
        - targetLabel: job
          replacement: {{ .Values.podMonitor.job | quote }}
        # `workload` is the Deployment, StatefulSet, DaemonSet or CronJob, or else the pod itself.
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: workload
        - sourceLabels: [__meta_kubernetes_pod_controller_name]
          regex: (.+)
          targetLabel: workload
        - sourceLabels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_controller_name]
          regex: ReplicaSet;(.+)-[^-]+|Job;(.+)-[0-9]{8,}
          replacement: ${1}${2}
          targetLabel: workload
        # Each Knative revision is a Deployment of its own, within one service.
        - sourceLabels: [__meta_kubernetes_pod_label_serving_knative_dev_configuration]
          regex: (.+)
          targetLabel: workload
        # `revision` changes with each rollout. A pod has at most one of these labels.
        - sourceLabels:
            - __meta_kubernetes_pod_label_pod_template_hash
            - __meta_kubernetes_pod_label_rollouts_pod_template_hash
            - __meta_kubernetes_pod_label_controller_revision_hash
          regex: ;*([^;]+).*
          targetLabel: revision
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
