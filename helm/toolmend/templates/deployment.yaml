{{- if eq .Values.mode "deployment" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "toolmend.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy: {{- include "toolmend.strategy" . | nindent 4 }}
  selector:
    matchLabels: {{- include "toolmend.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "toolmend.selector" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- include "toolmend.podSecurityContext" . | nindent 8 }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      containers:
        - lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until the Service has stopped sending here
          {{- include "toolmend.container" . | nindent 10 }}
      volumes: {{- include "toolmend.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolmend.metadata" . | nindent 2 }}
spec:
  selector: {{- include "toolmend.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.ports.data }}, targetPort: toolmend}
    - {name: ops, port: {{ .Values.ports.ops }}, targetPort: toolmend-ops}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "toolmend.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "toolmend.selector" . | nindent 6 }}
{{- end }}
