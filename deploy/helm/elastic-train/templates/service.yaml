{{- $labels := include "elastic-train.labels" (list . "agent") -}}
# For Prometheus and for `kubectl port-forward`. Agents find each other through etcd.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # A node that is waiting has something to show too.
  publishNotReadyAddresses: true
  selector:
    {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 9400, targetPort: http}
