{{- with .Values.monitoring.dashboards }}
{{- if .enabled }}
{{- $settings := . }}
{{- range $path, $_ := $.Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "corescope.name" $ | trimAll "\"" }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $settings.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "corescope.labels" $ | nindent 4 }}
    {{- with $settings.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $settings.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar writes every key into one directory. */}}
  corescope-{{ base $path }}: {{ $.Files.Get $path | fromJson | toRawJson | quote }}
{{- end }}
{{- end }}
{{- end }}
