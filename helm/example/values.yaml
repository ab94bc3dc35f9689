agent:
  image: ""                   # yours; until then toolmend's own image stands in, and only waits
  command: [sleep, infinity]  # set to null for your image's own
  apiKeySecret: openai        # a Secret with the key `api-key`

toolmend:
  mode: sidecar
  policy:
    mode: shadow              # change to enforce once the status page shows what you expect
    tools:
      "search_*": {effect: read}
