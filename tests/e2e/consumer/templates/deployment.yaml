{{- $opwatch := .Subcharts.opwatch }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels:
        app: model
        {{- include "opwatch.podLabels" $opwatch | nindent 8 }}
    spec:
      {{- include "opwatch.podSpec" $opwatch | nindent 6 }}
      initContainers:
        {{- include "opwatch.sidecar" $opwatch | nindent 8 }}
      containers:
        - name: app
          image: {{ include "opwatch.image" $opwatch }}
          command:
            {{- include "opwatch.command" $opwatch | nindent 12 }}
          args: [python3, -m, sidecar.commands.demo.replay, healthy]
          env:
            {{- include "opwatch.env" $opwatch | nindent 12 }}
          volumeMounts:
            {{- include "opwatch.volumeMounts" $opwatch | nindent 12 }}
          securityContext:
            runAsUser: 1000
            {{- include "opwatch.securityContext" $opwatch | nindent 12 }}
      volumes:
        {{- include "opwatch.volumes" $opwatch | nindent 8 }}
