{{/* Recording rules and alerts. docs/alerts.md explains them, and docs/runbook.md what to do. */}}

{{- define "opwatch.rules" -}}
{{- $r := .Values.rules }}
{{- $w := printf "[%s]" $r.window }}
{{- $movers := printf "{runtime=\"onednn\", op=~%q}" $r.slowdown.dataMovingOps }}
{{- $job := printf "job=%q" .Values.podMonitor.job }}
{{- $workload := "cluster, job, namespace, workload" }}
{{- $source := printf "%s, source" $workload }}
{{- $op := printf "%s, runtime, device, op" $source }}
{{- $kernel := printf "%s, kernel" $op }}
{{- $pod := printf "%s, pod, instance" $source }}
{{- $where := "{{ $labels.namespace }}/{{ or $labels.workload $labels.job }}" }}
{{- $podName := "{{ $labels.namespace }}/{{ or $labels.pod $labels.instance }}" }}
{{- $what := "{{ or $labels.op \"The model\" }}" }}
{{- $times := "{{ $value | printf \"%.2f\" }} times as long" -}}
groups:
  - name: opwatch-slowdown
    interval: {{ $r.interval }}
    rules:
      - record: workload_op:inference_op_compared_seconds:rate
        expr: sum by ({{ $op }}) (rate(inference_op_compared_seconds_total{{ $w }}))
      - record: workload_op:inference_op_expected_seconds:rate
        expr: sum by ({{ $op }}) (rate(inference_op_expected_seconds_total{{ $w }}))
      {{- include "opwatch.alert" (list . "OpwatchSlowdown" "critical" $r.for
        (include "opwatch.slower" (list . $source "workload_op:inference_op_compared_seconds:rate" "workload_op:inference_op_expected_seconds:rate"))
        "Ops take longer than their baseline, shape by shape."
        (printf "%s in %s takes %s as its baseline." $what $where $times)) }}
      {{- include "opwatch.alert" (list . "OpwatchReportSlowdown" "warning" "0s"
        (printf `(
  (
    inference_report_op_slowdown_ratio > %[1]v
    and inference_report_op_self_time_ratio * (1 - 1 / inference_report_op_slowdown_ratio) > %[2]v / (1 + %[2]v)
  )
  or on (%[3]s, runtime) inference_report_slowdown_ratio > %[1]v
)
and on (%[3]s, runtime) time() - inference_report_timestamp_seconds < %[4]d` $r.slowdown.ratio $r.slowdown.minLostShare $pod (int $r.report.maxAgeSeconds))
        "The latest report or profile is slower than its baseline."
        (printf "%s in the latest {{ $labels.runtime }} report of %s takes %s as its baseline." $what $podName $times)) }}

  - name: opwatch-kernels
    interval: {{ $r.interval }}
    rules:
      - record: revision_kernel:inference_kernel_seconds:rate
        expr: sum by ({{ $kernel }}, revision) (rate(inference_kernel_seconds_total{{ $w }}))
      - record: revision_kernel:inference_kernel_executions:rate
        expr: sum by ({{ $kernel }}, revision) (rate(inference_kernel_executions_total{{ $w }}))
      - record: revision:process_start_time_seconds:min
        expr: min by ({{ $workload }}, revision) (process_start_time_seconds and on (job, instance) opwatch_build_info)
      # One series for each workload: the revision that appeared last.
      - record: revision:process_start_time_seconds:newest
        expr: topk by ({{ $workload }}) (1, min_over_time(revision:process_start_time_seconds:min[{{ $r.rollout.lookback }}]))
      - record: workload_kernel:inference_kernel_seconds:earlier_mean
        expr: |-
          sum by ({{ $kernel }}) (
            sum_over_time(revision_kernel:inference_kernel_seconds:rate[{{ $r.rollout.lookback }}])
            unless on ({{ $workload }}, revision) revision:process_start_time_seconds:newest
          )
          / (sum by ({{ $kernel }}) (
            sum_over_time(revision_kernel:inference_kernel_executions:rate[{{ $r.rollout.lookback }}])
            unless on ({{ $workload }}, revision) revision:process_start_time_seconds:newest
          ) > 1)
          > 5e-6
      - record: workload_op:inference_kernel_seconds:newest_rate
        expr: |-
          sum by ({{ $op }}) (
            revision_kernel:inference_kernel_seconds:rate
            and on ({{ $workload }}, revision) revision:process_start_time_seconds:newest
            and on ({{ $kernel }}) workload_kernel:inference_kernel_seconds:earlier_mean
          )
      - record: workload_op:inference_kernel_seconds:newest_expected_rate
        expr: |-
          sum by ({{ $op }}) (
            (revision_kernel:inference_kernel_executions:rate and on ({{ $workload }}, revision) revision:process_start_time_seconds:newest)
            * on ({{ $kernel }}) workload_kernel:inference_kernel_seconds:earlier_mean
          )
      {{- include "opwatch.alert" (list . "OpwatchRolloutSlowdown" "critical" $r.for
        (include "opwatch.slower" (list . $source "workload_op:inference_kernel_seconds:newest_rate" "workload_op:inference_kernel_seconds:newest_expected_rate"))
        "The newest revision is slower than earlier ones, shape by shape."
        (printf "%s in %s takes %s as before the rollout." $what $where $times)) }}
      # The lower third, not the median, so that one slow pod of two still stands out.
      - record: revision_kernel:inference_kernel_seconds:peer_mean
        expr: |-
          quantile by ({{ $kernel }}, revision) (
            0.33, rate(inference_kernel_seconds_total{{ $w }}) / (rate(inference_kernel_executions_total{{ $w }}) > 0.1)
          ) > 5e-6
          unless on (runtime, op) revision_kernel:inference_kernel_seconds:rate{{ $movers }}
      - record: pod:inference_kernel_seconds:peer_compared_rate
        expr: |-
          sum by ({{ $pod }}) (
            rate(inference_kernel_seconds_total{{ $w }})
            and on ({{ $kernel }}, revision) revision_kernel:inference_kernel_seconds:peer_mean
          )
      - record: pod:inference_kernel_seconds:peer_expected_rate
        expr: |-
          sum by ({{ $pod }}) (
            rate(inference_kernel_executions_total{{ $w }})
            * on ({{ $kernel }}, revision) group_left () revision_kernel:inference_kernel_seconds:peer_mean
          )
      {{- include "opwatch.alert" (list . "OpwatchPodSlowerThanPeers" "warning" $r.for
        (printf `pod:inference_kernel_seconds:peer_compared_rate
/ (pod:inference_kernel_seconds:peer_expected_rate > %v)
> %v` $r.slowdown.minBusy $r.slowdown.ratio)
        "One pod is slower than the others of its revision, shape by shape."
        (printf "%s takes %s as its peers." $podName $times)) }}

  - name: opwatch-causes
    interval: {{ $r.interval }}
    rules:
      - record: workload:inference_op_self_seconds:rate
        expr: sum by ({{ $source }}) (rate(inference_op_self_seconds_total{runtime!="onednn_graph"}{{ $w }}))
      {{- include "opwatch.alert" (list . "OpwatchReferenceKernels" "warning" $r.for
        (printf `sum by (%[1]s) (rate(inference_op_self_seconds_total{runtime="onednn", impl=~"(.*[:_+])?ref([:_+].*)?"}%[2]s))
/ on (%[3]s) group_left () (workload:inference_op_self_seconds:rate > %[4]v)
> %[5]v` $op $w $source $r.slowdown.minBusy $r.referenceKernels.share)
        "Much time goes to unoptimised reference kernels."
        (printf "%s in %s spends {{ $value | humanizePercentage }} of all op time in a reference kernel." $what $where)) }}
      {{- include "opwatch.alert" (list . "OpwatchCompileChurn" "warning" $r.for
        (printf `sum by (%[1]s) (rate(inference_op_compile_seconds_total{runtime!="onednn_graph"}%[2]s))
/ (workload:inference_op_self_seconds:rate > %[3]v)
> %[4]v
and sum by (%[1]s) (rate(inference_op_compiles_total{cache!="hit"}%[2]s)) > 0.1` $source $w $r.slowdown.minBusy $r.compileChurn.share)
        "Kernels are being created all the time."
        (printf "%s spends {{ $value | humanizePercentage }} as much time creating kernels as running them." $where)) }}
      {{- $period := int $r.memoryGrowth.periodSeconds }}
      {{- $growth := list }}
      {{- range list "inference_process_resident_bytes" "inference_allocator_bytes{kind=~\"in_use|allocated\"}" }}
      {{- $low := printf "min_over_time(%s[%ds]%%s)" . (div $period 4) }}
      {{- $before := printf $low (printf " offset %ds" $period) }}
      {{- $growth = append $growth (printf "(\n  %[1]s > %[4]v * %[2]s\n  and %[2]s > %[4]v * %[3]s\n)" (printf $low "") $before (printf $low (printf " offset %ds" (mul 2 $period))) $r.memoryGrowth.ratio) }}
      {{- end }}
      {{- include "opwatch.alert" (list . "OpwatchMemoryGrowth" "warning" $r.for (join " or " $growth)
        "Inference memory keeps growing."
        (printf "{{ or $labels.allocator \"Resident memory\" }} of %s has grown twice in a row, to {{ $value | humanize1024 }}B." $podName)) }}

  - name: opwatch-health
    interval: {{ $r.interval }}
    rules:
      {{- include "opwatch.alert" (list . "OpwatchDown" "warning" $r.for (printf "up{%s} == 0\nor (up == 0 and on (job, instance) last_over_time(opwatch_build_info[6h]))" $job)
        "A sidecar cannot be scraped."
        (printf "The sidecar of %s does not answer. If it is not running, the pod is out of service and its log volume is filling." $podName)) }}
      {{- include "opwatch.alert" (list . "OpwatchNoRecords" "warning" $r.for
        (printf "rate(opwatch_lines_read_total%s) > 0\nand time() - opwatch_last_record_timestamp_seconds > %[2]d\nand on (job, instance) time() - process_start_time_seconds > %[2]d" $w (int $r.noRecords.seconds))
        "Lines arrive, but none holds an op timing."
        (printf "Source {{ $labels.source }} of %s reads {{ $value | humanize }} lines a second and recognises none." $podName)) }}
      {{- include "opwatch.alert" (list . "OpwatchLagging" "warning" $r.for (printf "opwatch_lag_bytes > %d" (int $r.lag.bytes))
        "A sidecar does not keep up with its input."
        (printf "Source {{ $labels.source }} of %s is {{ $value | humanize1024 }}B behind." $podName)) }}
      {{- include "opwatch.alert" (list . "OpwatchSeriesOverflow" "info" $r.for (printf "rate(opwatch_series_overflow_total%s) > 0" $w)
        "New ops are being folded into __other__."
        (printf "Source {{ $labels.source }} of %s is at its series cap. Totals are still right." $podName)) }}
      {{- include "opwatch.alert" (list . "OpwatchReclaimFailing" "critical" "0s" (printf "increase(opwatch_reclaim_errors_total%s) > 0" $w)
        "Disk space cannot be reclaimed."
        (printf "The log volume of %s is filling, and the pod is evicted at its limit." $podName)) }}
      {{- include "opwatch.alert" (list . "OpwatchStateNotSaved" "critical" "0s" (printf "increase(opwatch_state_errors_total{operation=\"save\"}%s) > 2" $w)
        "The state cannot be saved."
        (printf "%s reclaims no disk space while it cannot save, and would count from zero after a restart." $podName)) }}
      {{- include "opwatch.alert" (list . "OpwatchBaselineUnusable" "warning" $r.for "opwatch_baseline_file_usable == 0"
        "The pinned baseline file cannot be used."
        (printf "%s judges by an older or a learned baseline, since the pinned file is missing or damaged." $podName)) }}
{{- end }}

{{/*
Taken over expected time: for each op that costs the workload much, or else for all ops together.
Takes the context, the labels of a workload, and the two recorded series.
*/}}
{{- define "opwatch.slower" -}}
{{- $s := (index . 0).Values.rules.slowdown }}{{ $by := index . 1 }}
{{- $excused := printf "%s{runtime=\"onednn\", op=~%q} / %s < %v" (index . 2) $s.dataMovingOps (index . 3) $s.dataMovingRatio }}
{{- $taken := printf "(%s unless %s)" (index . 2) $excused }}
{{- $expected := printf "(%s unless %s)" (index . 3) $excused }}
{{- $whole := printf "(sum by (%s) %s > %v)" $by $expected $s.minBusy -}}
(
  {{ $taken }} / {{ index . 3 }} > {{ $s.ratio }}
  and {{ index . 2 }} - {{ index . 3 }}
    > on ({{ $by }}) group_left () {{ $s.minLostShare }} * {{ $whole }}
)
or on ({{ $by }})
sum by ({{ $by }}) {{ $taken }}
  / {{ $whole }} > {{ $s.ratio }}
{{- end }}

{{/* Takes the context, name, severity, `for`, expression, summary and description. */}}
{{- define "opwatch.alert" -}}
{{- $r := (index . 0).Values.rules }}{{ $name := index . 1 }}
{{- if not (has $name $r.disabled) }}
      - alert: {{ $name }}
        expr: |- {{- index . 4 | nindent 10 }}
        for: {{ index . 3 }}
        labels: {{- merge (dict "severity" (get $r.severity $name | default (index . 2))) $r.labels | toYaml | nindent 10 }}
        annotations:
          summary: {{ index . 5 | quote }}
          description: {{ index . 6 | quote }}
          runbook_url: {{ print $r.runbookUrl (lower $name) | quote }}
{{- end }}
{{- end }}
