# A whole job on CPUs. It needs a Secret and a claim first:
#   openssl rand -hex 32 | kubectl create secret generic elastic-train --from-file=secret=/dev/stdin
#   kubectl apply -f storage.yaml
# The claim is no resource here, so that `kubectl delete -k` leaves the checkpoints alone.
# Host names and the job's id are spelt out in the pods, so do not use namePrefix or nameSuffix: give
# each job a namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agents.yaml
  - budgets.yaml
  - etcd.yaml
  - network.yaml
  - service.yaml
  - toolbox.yaml
configMapGenerator:
  - name: elastic-train-job
    files: [job.json]
    options: {immutable: true}
