{{- $perPod := eq .Values.storage.mode "perPod" }}
{{- if not .Values.storage.existingClaim }}
{{- range $slot := until (ternary (int .Values.agents.count) 1 $perPod) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $.Release.Name }}-work{{ if $perPod }}-{{ $slot }}{{ end }}
  labels:
    {{- include "elastic-train.labels" (list $ "agent") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  {{- $mode := ternary "ReadWriteOnce" "ReadWriteMany" $perPod }}
  {{- include "elastic-train.claim" (list $.Values.storage $mode) | nindent 2 }}
{{- end }}
{{- end }}
