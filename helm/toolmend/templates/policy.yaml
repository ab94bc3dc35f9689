{{- include "toolmend.checks" . -}}
{{- $metadata := include "toolmend.metadata" . | fromYaml -}}
apiVersion: v1
{{- if include "toolmend.policyIsSecret" . }}
kind: Secret
metadata: {{- set $metadata "name" (print $metadata.name "-policy") | toYaml | nindent 2 }}
data:
  policies.yaml: {{ toYaml .Values.policy | b64enc | quote }}
{{- else }}
kind: ConfigMap
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  policies.yaml: | {{- toYaml .Values.policy | nindent 4 }}
{{- end }}
