image:
  # No image is published: build the Dockerfile, and push it where your cluster can pull it.
  repository: headroom
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret that you create. Each key becomes a setting of every pod.
#   needed:   HEADROOM_SECRET_KEY, DATABASE_URL (unless sqlite.enabled), REDIS_URL (unless worker.replicas is 0)
#   optional: HEADROOM_ADMIN_PASSWORD, HEADROOM_OIDC_CLIENT_SECRET, EMAIL_URL, HEADROOM_PROMETHEUS_TOKEN
secretName: headroom

# The public address, such as https://headroom.example.com. The ingress, single sign-on and links in emails need it.
url: ""
fromEmail: ""

# A cluster that leaves this list is no longer watched, and keeps its history.
clusters:
  - name: default
    inCluster: true
  # - name: eu
  #   kubeconfigSecret: eu-kubeconfig  # A Secret with the key `config`.
  #   context: eu                      # Default: the file's current one.
  #   interval: 60                     # Seconds. Default: HEADROOM_INTERVAL, or 300.
  # - name: edge                       # With no source, it posts dumps.
  #   interval: 3600

oidc:
  issuer: ""
  clientId: ""
  groupsClaim: ""  # Default: groups.

# From the provider's groups to roles.
groupRoles: {}
  # platform: [admin]
  # vision: ["viewer:default/vision"]

# Any other setting.
env: {}
  # HEADROOM_PROMETHEUS_URL: http://prometheus.monitoring:9090

web:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 1Gi}

worker:
  replicas: 1  # With 0, no Redis is needed and the web pods run the jobs.
  concurrency: 2
  resources:
    # Enough for the default HEADROOM_FOLLOWED_PODS. Add 400Mi for every 100,000 by which you raise that.
    requests: {cpu: 500m, memory: 1Gi}

# Instead of Postgres. It needs one web pod and no worker.
sqlite:
  enabled: false
  size: 10Gi
  storageClassName: ""

ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecretName: ""

# For every pod.
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
