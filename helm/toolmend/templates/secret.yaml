{{- with .Values.token }}{{ if .value }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ (include "toolmend.tokenRef" $ | fromJson).name }}
  labels: {{- include "toolmend.selector" $ | nindent 4 }}
data:
  {{ .secretKey | default "token" | quote }}: {{ b64enc .value | quote }}
{{- end }}{{ end }}
