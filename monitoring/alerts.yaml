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
        # A series is born at 1, which increase() alone would miss.
        expr: >-
          increase(toolmend_gateway_actions_total{rule="outcome_unknown"}[15m]) > 0
          or (toolmend_gateway_actions_total{rule="outcome_unknown"}
          unless toolmend_gateway_actions_total{rule="outcome_unknown"} offset 15m)
        labels: {severity: critical}
        annotations: {summary: "A write to {{ $labels.tool }} may or may not have happened"}
      - alert: ToolmendUpstreamFailing
        expr: sum(rate(toolmend_errors_total{code=~"upstream_.*"}[5m])) / sum(rate(toolmend_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 5% of requests get no answer from the provider}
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
