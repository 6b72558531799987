{{- if include "corescope.wanted" (list . .Values.monitoring.rules.enabled) -}}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml -}}
{{- $unknown := .Values.monitoring.rules.disabledAlerts -}}
{{- range $group := $rules.groups -}}
  {{- $kept := list -}}
  {{- range $group.rules -}}
    {{- if has .alert $unknown }}{{ $unknown = without $unknown .alert }}{{ else }}{{ $kept = append $kept . }}{{ end -}}
  {{- end -}}
  {{- $_ := set $group "rules" $kept -}}
{{- end -}}
{{- with $unknown }}{{ fail (printf "monitoring.rules.disabledAlerts: no alert is called %s" (first .)) }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "corescope.operatorMetadata" . | nindent 2 }}
spec:
  {{- required "files/rules.yaml is a link that did not resolve" $rules.groups | dict "groups" | toYaml | nindent 2 }}
{{- end }}
