agent:
  image: ""                   # yours; until then toolmend's own image stands in, and only waits
  # Set this to null for your image's own. A bare `sleep` would ignore SIGTERM, being the first process.
  command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
  apiKeySecret: openai        # a Secret with the key `api-key`

toolmend:
  mode: sidecar
  policy:
    # upstream: {base_url: "https://api.openai.com/v1"}  # state the server that your agent uses
    mode: shadow              # change to enforce once the status page shows what you expect
    tools:
      "search_*": {effect: read}
