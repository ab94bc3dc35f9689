{{/* The values that the chart refuses. policy.yaml includes this, since both modes render it. */}}
{{- define "toolmend.checks" -}}
{{- $sidecar := eq .Values.mode "sidecar" }}
{{- $persistent := include "toolmend.persistent" . }}
{{- $env := dict }}
{{- range .Values.extraEnv }}{{ $_ := set $env .name (.value | default "from elsewhere") }}{{ end }}

{{- if and $sidecar .Values.serviceMonitor.enabled }}
{{- fail "serviceMonitor needs mode: deployment, since a sidecar has no Service: give your own chart a PodMonitor for the port toolmend-ops" }}
{{- end }}
{{- if and $sidecar .Values.networkPolicy.enabled }}
{{- fail "networkPolicy needs mode: deployment, since it would also shut your agent's ports: add the port toolmend-ops to your own pod's NetworkPolicy" }}
{{- end }}
{{- if and $persistent (not $sidecar) (or .Values.autoscaling.enabled (gt (int .Values.replicas) 1)) }}
{{- fail "persistence is a volume for one pod: use --set replicas=1 and no autoscaling, or set redis.secretName instead" }}
{{- end }}

{{- if not (or $sidecar (include "toolmend.tokenRef" .) $env.TOOLMEND_TOKEN) }}
{{- with include "toolmend.keysWithCredentials" .Values.policy | trim }}
{{- fail (printf "the policy may hold credentials in %s, and any pod could use them without TOOLMEND_TOKEN: set token.secretName or token.value" (replace "\n" ", " .)) }}
{{- end }}
{{- end }}

{{- $store := $env.TOOLMEND_STORE | default .Values.policy.store | default "sqlite:/var/lib/toolmend/state.db" }}
{{- $onVolume := hasPrefix "sqlite:/var/lib/toolmend/" $store }}
{{- if not (or .Values.redis.secretName (hasPrefix "redis" $store) (and $persistent $onVolume)) }}
{{- with include "toolmend.keyedWrites" .Values.policy | trim }}
{{- $volume := ternary "--set toolmend.persistence.enabled=true" "--set replicas=1 --set persistence.enabled=true" $sidecar }}
{{- fail (printf "a keyed write (%s) could run twice without Redis or a persistent volume: set redis.secretName, or for a single pod use %s%s" (replace "\n" ", " .) $volume (ternary "" " and leave the store unset" $onVolume)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The keys of a policy that make the proxy keep idempotency records, one a line. */}}
{{- define "toolmend.keyedWrites" -}}
{{- $defaults := .defaults | default dict }}
{{- $entries := dict "defaults" dict }}
{{- range $name, $own := .tools }}{{ $_ := set $entries (print "tools." $name) ($own | default dict) }}{{ end }}
{{- range $key, $own := $entries }}
{{- $writes := eq (dig "effect" $defaults.effect $own | default "write") "write" }}
{{- $keyed := or (dig "url" $defaults.url $own) (dig "idempotency_arg" $defaults.idempotency_arg $own) }}
{{- $once := dig "once" $defaults.once $own }}
{{- if or (and $writes $keyed) $once (kindIs "map" $once) }}{{ println $key }}{{ end }}
{{- end }}
{{- end }}

{{/* The keys of a policy that may hold credentials, one a line, by the rules of proxy/core/policy/credentials.py. */}}
{{- define "toolmend.keysWithCredentials" -}}
{{- $upstreams := dict "upstream" .upstream }}
{{- range $name, $one := .upstreams }}{{ $_ := set $upstreams (print "upstreams." $name) $one }}{{ end }}
{{- range $key, $one := $upstreams }}
{{- if include "toolmend.hasPrivateQuery" (dig "base_url" "" ($one | default dict)) }}{{ printf "%s.base_url\n" $key }}{{ end }}
{{- end }}
{{- $services := dict "defaults" .defaults }}
{{- range $name, $one := .tools }}{{ $_ := set $services (print "tools." $name) $one }}{{ end }}
{{- range $name, $one := .mcp }}{{ $_ := set $services (print "mcp." $name) $one }}{{ end }}
{{- range $key, $one := $services }}{{ with $one }}
{{- if .headers }}{{ printf "%s.headers\n" $key }}{{ end }}
{{- with .url }}
{{- $path := regexReplaceAll "^https?://[^/?]*|[?].*" . "" }}
{{- $longWords := regexFindAll "[A-Za-z0-9]{20,}|[0-9a-fA-F-]{36}" $path -1 | join "" }}
{{- if or (include "toolmend.hasPrivateQuery" .) (regexMatch "[0-9]" $longWords) }}{{ printf "%s.url\n" $key }}{{ end }}
{{- end }}
{{- end }}{{ end }}
{{- end }}

{{- define "toolmend.policyIsSecret" -}}
{{- $login := regexMatch "@|password=" (toString .Values.policy.store) }}
{{- if or $login (include "toolmend.keysWithCredentials" .Values.policy | trim) }}true{{ end }}
{{- end }}

{{- define "toolmend.hasPrivateQuery" -}}
{{- if not (regexMatch "^[^?]*([?](api-version=[^&]*)?)?$" (toString .)) }}true{{ end }}
{{- end }}
