apiVersion: v2
name: toolmend
description: A proxy for OpenAI-compatible APIs that makes tool calls dependable, as a sidecar or a shared Deployment
type: application
version: 0.3.0
appVersion: 0.3.0
