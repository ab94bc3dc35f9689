apiVersion: v2
name: example
description: An agent with toolmend as its sidecar
type: application
version: 0.3.0
kubeVersion: ">=1.29.0-0"
dependencies:
  - {name: toolmend, version: 0.3.0, repository: "file://../toolmend"}
