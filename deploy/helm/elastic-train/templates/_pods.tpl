{{/* What all of the release's pods have in common. */}}

{{/* Takes (list $ COMPONENT). No version is among them, as a Job's pods cannot be relabelled. */}}
{{- define "elastic-train.labels" -}}
app.kubernetes.io/name: elastic-train
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "elastic-train.image" -}}
{{- $suffix := ternary "-cuda" "" (gt (int .Values.agents.gpus) 0) -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default (print .Chart.AppVersion $suffix) }}
{{- end }}

{{- define "elastic-train.pod" -}}
automountServiceAccountToken: false
# Variables for Services could pass for ELASTIC_* or ETCD_* settings.
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  {{- with .Values.userId }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  fsGroup: {{ int . }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes (list $ CAPABILITIES). */}}
{{- define "elastic-train.container" -}}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]{{ with last . }}, add: {{ toJson . }}{{ end }}}
{{- end }}

{{/* Takes the section of the values with nodeSelector and tolerations. */}}
{{- define "elastic-train.placement" -}}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $ $key }}
{{- dict $key . | toYaml | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "elastic-train.spread" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "elastic-train.labels" . | nindent 12 }}
{{- end }}

{{/* Takes (list SECTION ACCESS_MODE), where the section has size and className. */}}
{{- define "elastic-train.claim" -}}
accessModes: [{{ last . }}]
{{- with (first .).className }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests: {storage: {{ (first .).size | quote }}}
{{- end }}
