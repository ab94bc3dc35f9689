{{- define "toolmend.name" -}}
{{- if contains "toolmend" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-toolmend" .Release.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "toolmend.selector" -}}
app.kubernetes.io/name: toolmend
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolmend.metadata" -}}
name: {{ include "toolmend.name" . }}
labels:
  {{- include "toolmend.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The Secret and key that hold the token, or nothing. */}}
{{- define "toolmend.tokenRef" -}}
{{- with .Values.token }}
{{- if and .secretName .value }}{{ fail "set token.secretName or token.value, not both" }}{{ end }}
{{- if or .secretName .value }}{{ dict "name" (.secretName | default (printf "%s-token" (include "toolmend.name" $))) "key" (.secretKey | default "token") | toJson }}{{ end }}
{{- end }}
{{- end }}

{{/* `helm upgrade --reuse-values` may bring values that have no `persistence`. */}}
{{- define "toolmend.persistent" -}}
{{- if (.Values.persistence).enabled }}true{{ end }}
{{- end }}

{{/*
A pod with a volume must stop before the next one starts. So must pods with `once`, unless they are known to read each
other's locks. Recreate is refused beside a rollingUpdate, and server-side
apply removes only fields that were stated, so they always are. Where the server may have filled them in, as in a
parent's Deployment or one of chart 0.1.0, a rolling update with no surge stands in for Recreate.
*/}}
{{- define "toolmend.strategy" -}}
{{- $hasOnce := false -}}
{{- range append (values ((.Values.policy).tools | default dict)) ((.Values.policy).defaults | default dict) -}}
{{- if (. | default dict).once }}{{ $hasOnce = true }}{{ end -}}
{{- end -}}
{{- if not (or (include "toolmend.persistent" .) (and $hasOnce (not .Values.rollingUpdate))) -}}
{type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}
{{- else if or (eq .Values.mode "sidecar") (include "toolmend.hasDefaultedStrategy" .) -}}
{type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}}
{{- else -}}
{type: Recreate}
{{- end }}
{{- end }}

{{- define "toolmend.hasDefaultedStrategy" -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "toolmend.name" .) }}
{{- if and .spec.strategy.rollingUpdate (not (contains "f:maxSurge" (toJson .metadata.managedFields))) }}true{{ end }}
{{- end }}
{{- end }}

{{/* A new volume belongs to root. OnRootMismatch keeps the store's file private at later mounts. */}}
{{- define "toolmend.podSecurityContext" -}}
{{- if include "toolmend.persistent" . }}{fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}{{ else }}{}{{ end }}
{{- end }}

{{/* Probes come from outside the pod, so the ops port is on every address even when the data port is not. */}}
{{- define "toolmend.container" -}}
name: toolmend
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
args:
  - serve
  - --config=/etc/toolmend/policies.yaml
  - --host={{ eq .Values.mode "sidecar" | ternary "127.0.0.1" "0.0.0.0" }}
  - --port={{ .Values.ports.data }}
  - --ops-host=0.0.0.0
  - --ops-port={{ .Values.ports.ops }}
env:
  - {name: XDG_STATE_HOME, value: /var/lib}
  - {name: SQLITE_TMPDIR, value: /var/lib/toolmend}
  {{- with include "toolmend.tokenRef" . }}
  - name: TOOLMEND_TOKEN
    valueFrom:
      secretKeyRef: {{ . }}
  {{- end }}
  {{- with .Values.redis.secretName }}
  - name: TOOLMEND_STORE
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.redis.secretKey }}}
  {{- end }}
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
ports:
  - {name: toolmend-ops, containerPort: {{ .Values.ports.ops }}}
  {{- if ne .Values.mode "sidecar" }}
  - {name: toolmend, containerPort: {{ .Values.ports.data }}}
  {{- end }}
startupProbe:
  httpGet: {path: /readyz, port: toolmend-ops}
  periodSeconds: 1
  failureThreshold: 60
readinessProbe:
  httpGet: {path: /readyz, port: toolmend-ops}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: toolmend-ops}
  timeoutSeconds: 5
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
volumeMounts:
  - {name: toolmend-policy, mountPath: /etc/toolmend, readOnly: true}
  - {name: toolmend-state, mountPath: /var/lib/toolmend}
  {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* For a parent chart. Each of these three is a list's items, and takes .Subcharts.toolmend. */}}

{{- define "toolmend.sidecar" -}}
{{- if ne .Values.mode "sidecar" }}{{ fail "set toolmend.mode to sidecar to include toolmend.sidecar" }}{{ end -}}
- restartPolicy: Always
  {{- include "toolmend.container" . | nindent 2 }}
{{- end }}

{{/* The variables are those of proxy/app/apis.py. Each leads only to a server that the values name for it. */}}
{{- define "toolmend.env" -}}
{{- $origin := printf "http://%s:%v" (eq .Values.mode "sidecar" | ternary "127.0.0.1" (include "toolmend.name" .)) .Values.ports.data }}
{{- $main := dig "upstream" "base_url" "" .Values.policy }}
{{- range .Values.extraEnv }}{{ if eq .name "TOOLMEND_UPSTREAM" }}{{ $main = .value | default "from elsewhere" }}{{ end }}{{ end }}
{{- if not $main }}{{ fail "toolmend.env sends your agent's key to the proxy's upstream: set policy.upstream.base_url to the server that the agent uses" }}{{ end }}
{{- $urls := dict }}
{{- $forOpenAI := not (contains "//api.anthropic.com" $main) }}
{{- range $api, $variable := dict "anthropic" "ANTHROPIC_BASE_URL" "azure" "AZURE_OPENAI_ENDPOINT" }}
{{- with get $.Values $api }}{{ if .enabled }}
{{- if and .upstream (not (hasKey ($.Values.policy.upstreams | default dict) .upstream)) }}{{ fail (printf "%s.upstream must be one of policy.upstreams" $api) }}{{ end }}
{{- $isOthers := or (contains "//api.openai.com" $main) (and (eq $api "azure") (or (contains "//api.anthropic.com" $main) (eq ($urls.ANTHROPIC_BASE_URL | default "") $origin))) }}
{{- if and (not .upstream) $isOthers }}{{ fail (printf "that key would go to another provider: set %s.upstream to one of policy.upstreams" $api) }}{{ end }}
{{- if and (not .upstream) (eq $api "azure") }}{{ $forOpenAI = false }}{{ end }}
{{- $_ := set $urls $variable (print $origin (.upstream | empty | ternary "" (print "/to/" .upstream))) }}
{{- end }}{{ end }}
{{- end }}
{{- if $forOpenAI }}{{ $_ := merge $urls (dict "OPENAI_BASE_URL" (print $origin "/v1") "OPENAI_API_BASE" (print $origin "/v1")) }}{{ end }}
{{- if not $urls }}{{ fail "the upstream is Anthropic's: set anthropic.enabled" }}{{ end }}
{{- $entries := list }}
{{- range $name, $url := $urls }}{{ $entries = append $entries (dict "name" $name "value" $url) }}{{ end }}
{{- with include "toolmend.tokenRef" . }}
{{- $entries = append $entries (dict "name" "TOOLMEND_TOKEN" "valueFrom" (dict "secretKeyRef" (fromJson .))) }}
{{- /* Only beside its base URL: without one, an SDK would send the token to its vendor. */}}
{{- range $name, $used := dict "OPENAI_CUSTOM_HEADERS" (or $forOpenAI $urls.AZURE_OPENAI_ENDPOINT) "ANTHROPIC_CUSTOM_HEADERS" $urls.ANTHROPIC_BASE_URL }}
{{- if $used }}{{ $entries = append $entries (dict "name" $name "value" "x-toolmend-token: $(TOOLMEND_TOKEN)") }}{{ end }}
{{- end }}
{{- end }}
{{- toYaml $entries }}
{{- end }}

{{- define "toolmend.volumes" -}}
- name: toolmend-policy
  {{- if include "toolmend.policyIsSecret" . }}
  secret: {secretName: {{ include "toolmend.name" . }}-policy}
  {{- else }}
  configMap: {name: {{ include "toolmend.name" . }}}
  {{- end }}
- name: toolmend-state
  {{- if include "toolmend.persistent" . }}
  persistentVolumeClaim: {claimName: {{ include "toolmend.name" . }}}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- with .Values.extraVolumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
