# Prometheus alert rules. docs/monitoring.md says what to do when each one fires.
groups:
  - name: toolmend
    rules:
      - alert: ToolmendToolDown
        # An idle breaker stays half-open, so it must also have opened lately.
        expr: >-
          sum by (tool) (toolmend_breakers{state!="closed"}) > 0
          and on (tool) sum by (tool) (increase(toolmend_breaker_transitions_total{rule="opened"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tool }} keeps failing and is masked"}
      - alert: ToolmendToolFailing
        # A breaker needs many failures from one caller, so a tool can fail every time and never open it.
        expr: >-
          sum by (tool) (increase(toolmend_tool_results_total{outcome="tool_failure"}[15m])) >= 5
          and sum by (tool) (increase(toolmend_tool_results_total{outcome="tool_failure"}[15m]))
          / sum by (tool) (increase(toolmend_tool_results_total[15m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Most results of {{ $labels.tool }} are failures"}
      - alert: ToolmendGatewayToolFailing
        # A fallback answers with a success, so it is counted beside the 5xx.
        expr: >-
          sum by (tool) (rate(toolmend_gateway_calls_total{status="5xx"}[15m])
          or rate(toolmend_gateway_actions_total{rule="fallback"}[15m]))
          / sum by (tool) (rate(toolmend_gateway_calls_total[15m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Most gateway calls to {{ $labels.tool }} fail or get its fallback"}
      - alert: ToolmendRepromptsExhausted
        expr: sum(rate(toolmend_exhausted_total[10m])) / sum(rate(toolmend_requests_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1% of replies have calls that re-prompts do not mend}
      - alert: ToolmendCallsUnanswered
        expr: >-
          sum by (tool) (increase(toolmend_calls_unanswered_total[30m])) > 5
          unless on (tool) sum by (tool) (increase(toolmend_tool_results_total[30m]))
          / sum by (tool) (increase(toolmend_calls_delivered_total[30m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Calls to {{ $labels.tool }} get no result, so agents may be crashing"}
      - alert: ToolmendStoreDown
        expr: toolmend_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Redis is not answering, so keyed writes are refused"}
      - alert: ToolmendWriteOutcomeUnknown
        # It fires until the lock is released or ends. Replicas that share a store all report it.
        expr: max without (instance, pod) (toolmend_open_locks{outcome="unknown"}) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} write(s) may or may not have happened; `toolmend locks` lists them"}
      - alert: ToolmendWriteWithoutResult
        # A series is born at 1, which increase() alone would miss.
        expr: >-
          increase(toolmend_once_total{rule="no_result"}[15m]) > 0
          or (toolmend_once_total{rule="no_result"} unless toolmend_once_total{rule="no_result"} offset 15m)
        labels: {severity: warning}
        annotations: {summary: "No result came for a call to {{ $labels.tool }}; `toolmend locks` lists it as unseen"}
      - alert: ToolmendUpstreamFailing
        expr: >-
          sum by (upstream) (rate(toolmend_upstream_requests_total{outcome="failure"}[5m]))
          / sum by (upstream) (rate(toolmend_upstream_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of requests to the upstream {{ $labels.upstream }} fail"}
      - alert: ToolmendPolicyInvalid
        expr: toolmend_policy_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The policy file has a mistake, and a restarted pod will not start"}
      - alert: ToolmendNotInspecting
        expr: sum(rate(toolmend_uninspected_total{rule=~"internal_error|unreadable_.*"}[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Traffic is passing without protection}
