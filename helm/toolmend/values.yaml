# deployment: a shared proxy behind a Service.
# sidecar: no pod of its own, for a parent chart that includes "toolmend.sidecar".
mode: deployment

image:
  repository: toolmend  # build the Dockerfile and push it to a registry of yours
  tag: ""               # the chart's appVersion unless set
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The content of policies.yaml. Running pods take a change without a restart.
policy:
  # upstream: {base_url: "http://vllm:8000/v1"}  # the server that your agents use; "toolmend.env" needs it
  log:
    format: json

# A Secret that holds the Redis URL. Without one, each pod keeps its own state.
redis:
  secretName: ""
  secretKey: url

# A volume for the SQLite store of a single pod. A keyed write needs this or Redis.
persistence:
  enabled: false
  size: 1Gi
  storageClass: ""  # the cluster's default unless set. SQLite needs a disk, not a network file system

# TOOLMEND_TOKEN, which callers and the scrape must then send. Name a Secret of yours, or give a value for the
# chart to make one. A Deployment whose policy holds credentials needs it.
token:
  secretName: ""
  secretKey: token
  value: ""

# Whether "toolmend.env" also sets ANTHROPIC_BASE_URL, and to which of policy.upstreams; to policy.upstream if none.
anthropic:
  enabled: false
  upstream: ""

# The same for AZURE_OPENAI_ENDPOINT.
azure:
  enabled: false
  upstream: ""

ports:
  data: 8080
  ops: 9090

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

extraEnv: []            # such as HTTPS_PROXY, SSL_CERT_FILE, or a variable in a header of policy.mcp
extraVolumeMounts: []
extraVolumes: []

# If the policy has `once`, all pods are replaced together, since one of 0.2 can't see the locks of a later one.
# Set this once no pod of 0.2 is left, to upgrade without a pause.
rollingUpdate: false

# The rest is for mode: deployment.
replicas: 2
terminationGracePeriodSeconds: 45  # above limits.drain (35s) plus the 5s that the pod waits to leave the Service
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

podDisruptionBudget:
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 300  # of the request above

networkPolicy:
  enabled: false
  dataFrom: [{podSelector: {}}]        # who may send traffic: pods of this namespace
  opsFrom: [{namespaceSelector: {}}]   # who may read metrics and the status page

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
