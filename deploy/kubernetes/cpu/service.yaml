# Made from the Helm chart by ../generate.sh. Change it with a patch, not here.
# For Prometheus and for `kubectl port-forward`. Agents find each other through etcd.
apiVersion: v1
kind: Service
metadata:
  name: elastic-train
  labels:
    app.kubernetes.io/name: elastic-train
    app.kubernetes.io/instance: "elastic-train"
    app.kubernetes.io/component: agent
spec:
  clusterIP: None
  # A node that is waiting has something to show too.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: elastic-train
    app.kubernetes.io/instance: "elastic-train"
    app.kubernetes.io/component: agent
  ports:
    - {name: http, port: 9400, targetPort: http}
