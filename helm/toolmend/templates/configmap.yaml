{{- include "toolmend.checks" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "toolmend.metadata" . | nindent 2 }}
data:
  policies.yaml: | {{- toYaml .Values.policy | nindent 4 }}
