{{- if include "toolmend.persistent" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "toolmend.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # a reinstall must not forget which writes have run
spec:
  # The chart can't count a parent's replicas, so Kubernetes holds a sidecar's volume to one pod.
  accessModes: [{{ eq .Values.mode "sidecar" | ternary "ReadWriteOncePod" "ReadWriteOnce" }}]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size | default "1Gi" | quote }}}
{{- end }}
