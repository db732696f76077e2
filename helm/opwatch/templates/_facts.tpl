{{/* Made by `make generate` from the sidecar's code. */}}
{{- define "opwatch.facts" -}}
enclosingRuntimes: onednn_graph
minOverlap: 0.5
referenceImpl: (.*[:_+])?ref([:_+].*)?
wrapperImpl: ref_fused_convolution.*(jit|brg).*
{{- end }}
