{{- if and .Values.podMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") (not .Values.print) }}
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
    - port: opwatch
      interval: {{ .Values.podMonitor.interval }}
      scheme: {{ ternary "http" "https" (empty .Values.tls.secret) }}
      {{- with .Values.podMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      relabelings:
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
        # `revision` changes with each rollout. A pod has at most one of these labels.
        - sourceLabels:
            - __meta_kubernetes_pod_label_pod_template_hash
            - __meta_kubernetes_pod_label_rollouts_pod_template_hash
            - __meta_kubernetes_pod_label_controller_revision_hash
          regex: ;*([^;]+).*
          targetLabel: revision
{{- end }}
