"""`toolmend inject`: adding the sidecar to Kubernetes manifests."""
