# One release is one training job. While it runs, only agents.count, toolbox, disruptionBudget and
# networkPolicy may change: Kubernetes does not let a Job's pods be altered.

image:
  repository: elastic-train
  # By default the chart's appVersion, followed by -cuda if agents.gpus is above 0.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

job:
  # The text of the job file: --set-file job.file=my-job.json. By default, Fashion-MNIST, which is
  # in the image. Paths in it must be absolute.
  file: ""
  # Or the name of a ConfigMap of yours with the key job.json.
  existingConfigMap: ""

agents:
  # How many pods run. Those beyond max wait as spares.
  count: 3
  # The job trains with at least min nodes and at most max.
  min: 2
  max: 8
  # GPUs for each pod, which runs one worker on each; 0 trains on CPUs.
  gpus: 0
  # A CPU worker takes as many threads as the CPU limit allows, or else as the machine has.
  resources:
    requests: {cpu: 2, memory: 2Gi}
    limits: {cpu: 2}
  # What NCCL may need, as in [IPC_LOCK, SYS_NICE]. The `restricted` profile allows neither.
  capabilities: []
  # The size of /dev/shm, for NCCL and PyTorch's loaders. What is used counts as the pod's memory.
  shmSize: 1Gi
  # --grace. The pod's termination grace period is 10 s longer.
  graceSeconds: 25
  # Pods that may fail before the Job does; evictions and exit 75 never count. With the default, the
  # most that Kubernetes takes, one machine with a bad mount cannot end a healthy run.
  backoffLimit: 2147483647
  # Further options, as in ["--set", "epochs=10"]. The chart refuses --fresh.
  args: []
  # A script in the image and its arguments, to run in place of a job file.
  script: []
  # Further variables and volumes, as in a pod. The toolbox gets them too.
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # By default, pods prefer different machines, so that one fault takes one of them.
  affinity: {}

storage:
  # shared: one ReadWriteMany volume, which outlives the release.
  # perPod: a ReadWriteOnce volume and a Job for each pod; those volumes outlive it too.
  mode: shared
  size: 10Gi
  className: ""
  # For shared: a claim of yours. The work folder is named after the release, so jobs can share one.
  existingClaim: ""
  # For perPod: checkpoint.replicas. By default agents.max, so that any one volume has all shards.
  # A script must give its own: Job(replicas=N).
  replicas: 0

secret:
  # A Secret of yours with the key "secret". By default Helm makes a random one, and keeps it over
  # upgrades. That takes access to the cluster, so set this if you deploy with `helm template`.
  existing: ""

etcd:
  # 1, which starts empty each time, or 3, each with a volume.
  members: 1
  # By default the agents' image. Any with `etcd` in its PATH will do.
  image: ""
  size: 2Gi
  className: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  # With endpoints, the chart runs no etcd.
  existing:
    endpoints: []
    # A Secret with ca.crt, the authority to trust.
    caSecret: ""
    # A Secret with tls.crt and tls.key, a client certificate.
    certSecret: ""
    user: ""
    # A Secret with the key "password".
    passwordSecret: ""

# A pod with the job's settings and volume, for elastic-ctl and elastic-ckpt. It outlasts the Job.
toolbox:
  enabled: true
  # For perPod storage: claims of ended pods, as in NAME-work-0, to mount at /parts/0 and so on.
  claims: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}

disruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  # Who may reach port 9400, as in a policy's `from`. `kubectl port-forward` works regardless.
  httpFrom: []

# Whether the pods' first address is an IPv6 one.
ipv6: false

# The user and group of all pods. null leaves them to the cluster, as OpenShift needs.
userId: 10001
