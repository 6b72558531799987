{{- if include "corescope.wanted" (list . .Values.monitoring.podMonitor.enabled) -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "corescope.operatorMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "corescope.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.monitoring.podMonitor.interval }}
      {{- with .Values.tls }}
      {{- if .secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ quote .serverName }}
        ca:
          secret: {name: {{ quote .secretName }}, key: ca.crt}
        {{- with .clientSecretName }}
        cert:
          secret: {name: {{ quote . }}, key: tls.crt}
        keySecret: {name: {{ quote . }}, key: tls.key}
        {{- end }}
      {{- end }}
      {{- end }}
      # A series belongs to the node, so that it goes on when the agent's pod is replaced.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: replace, replacement: corescope, targetLabel: job}
        - {action: labeldrop, regex: namespace|pod|container|endpoint}
        {{- with .Values.monitoring.podMonitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      # namespace, pod and uid name the measured pod, as in kube-state-metrics. The overflow series has no id.
      metricRelabelings:
        - {action: replace, sourceLabels: [kind, tenant], regex: kubernetes;(.+), targetLabel: namespace}
        - {action: replace, sourceLabels: [kind, id, name], regex: "kubernetes;[^;]+;(.+)", targetLabel: pod}
        - {action: replace, sourceLabels: [kind, id], regex: kubernetes;(.+), targetLabel: uid}
        {{- with .Values.monitoring.podMonitor.metricRelabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
