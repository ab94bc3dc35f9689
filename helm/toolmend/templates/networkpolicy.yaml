{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "toolmend.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "toolmend.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # A rule with an empty `from` would admit everyone, so an empty list gives no rule.
  ingress:
    {{- with .Values.networkPolicy.dataFrom }}
    - ports: [{port: toolmend}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.opsFrom }}
    - ports: [{port: toolmend-ops}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
