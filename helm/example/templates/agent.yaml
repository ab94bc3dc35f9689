{{- $toolmend := .Subcharts.toolmend }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  strategy: {{- include "toolmend.strategy" $toolmend | nindent 4 }}
  selector:
    matchLabels: {app: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name | quote }}}
    spec:
      terminationGracePeriodSeconds: {{ $toolmend.Values.terminationGracePeriodSeconds }}
      securityContext: {{- include "toolmend.podSecurityContext" $toolmend | nindent 8 }}
      initContainers: {{- include "toolmend.sidecar" $toolmend | nindent 8 }}
      volumes: {{- include "toolmend.volumes" $toolmend | nindent 8 }}
      imagePullSecrets: {{- toYaml $toolmend.Values.imagePullSecrets | nindent 8 }}
      containers:
        - name: agent
          image: {{ .Values.agent.image | default (include "toolmend.container" $toolmend | fromYaml).image }}
          {{- with .Values.agent.command }}
          command: {{ toJson . }}
          {{- end }}
          env:
            {{- include "toolmend.env" $toolmend | nindent 12 }}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ .Values.agent.apiKeySecret }}, key: api-key, optional: true}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
