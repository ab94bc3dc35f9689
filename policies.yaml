# A tour of toolmend's policy. It is safe to run as it is: every value that is set is the default.
# docs/policy.md describes each key, and `toolmend check policies.yaml` finds mistakes.
# A running proxy takes a change within two seconds.

upstream:
  # base_url: http://vllm:8000/v1      # what OPENAI_BASE_URL used to be; `serve` takes OpenAI without it
  timeout: 600s                        # of silence, not in total
  tools: auto                          # in the prompt if the server refuses them; or always native, or prompt
  constrain: auto                      # hold a re-prompt to the schema: auto, tool_choice, json_schema or never
  mask: remove                         # allowed_tools keeps the provider's prompt cache, where it is supported
  # context_window: 32768              # in tokens; without it, the window is learnt from the provider
  fit: true                            # shorten results, and the list of tools, when the provider won't take them

# upstreams:                           # more providers, each at /to/<name>/v1
#   anthropic: {base_url: "https://api.anthropic.com/v1"}

mode: enforce                          # shadow: change nothing, and report what would have been done
# store: redis://redis:6379            # lets replicas share state; without it, locks are in a SQLite file
scope: api_key                         # who shares a breaker: api_key, global or header:NAME

repair:
  reprompts: 2                         # how often the model is asked again for a call that can't be mended
  on_exhausted: auto                   # and then the agent gets the model's own reply; or message, error, pass
  usage: auto                          # the sum of all attempts, but the last for agents that size their context from it
  lift: true                           # turn calls that were left in the text into real ones
  heal: true                           # mend requests and histories that providers refuse
  output: true                         # mend answers that must fit a response format

limits:
  max_body: 64MB
  # agent_turns: 10                    # your agent's own step limit, of which replays take at most a fifth

log:
  format: text                         # or json

# MCP servers. The client calls http://127.0.0.1:8080/mcp/shop, and their tools are set below: see docs/mcp.md.
# mcp:
#   shop: {url: "http://shop.internal/mcp", headers: {Authorization: "Bearer ${SHOP_TOKEN}"}}
#   files: {}                          # a stdio server, under `toolmend mcp --name files`: see docs/stdio.md

# For every tool. Each key here can also be set for one tool, below.
defaults:
  effect: write                        # the safe guess: a write is never run again by the proxy
  retry: {attempts: 3, wait: 500ms, multiplier: 2}
  # A coding agent's shell and file tools take these three only from their own entry under tools.
  breaker: {window: 10, min_calls: 5, failure_rate: 50, open_for: 10s, max_open_for: 5m, probes: 3, failures_per_sample: 3}
  results: {max_chars: 120000, max_error_chars: 500}
  max_failures: 6                      # failed turns, before a conversation loses the tool

# By name or glob; an exact name wins. Start by marking the tools that only read.
tools:
  # "search_*":
  #   effect: read                     # a failed call is run again without asking the model
  #   hint: Answer from what you already know.
  #
  # show_logs:
  #   classify: false                  # its output is data, even when it looks like an error
  #
  # exchange_rate:                     # the tool calls http://127.0.0.1:8080/tools/exchange_rate/
  #   effect: read
  #   url: http://rates.internal/latest
  #   timeout: 5s
  #   max_concurrent: 20
  #   rate: 100/s
  #   fallback: {status: 200, body: '{"rates": null, "stale": true}'}
  #
  # refund:                            # runs at most once for each order: see docs/payments.md
  #   once: {by: [order_id], within: 24h}
