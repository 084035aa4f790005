{{/* What a lone etcd and a cluster of three have in common. */}}

{{/* Takes (list $ POD). The caller's DNS search path supplies the namespace. */}}
{{- define "elastic-train.etcdHost" -}}
{{ last . }}.{{ (first .).Release.Name }}-etcd-members
{{- end }}

{{- define "elastic-train.etcdEndpoints" -}}
{{- $own := list }}
{{- range until 3 }}
{{- $host := include "elastic-train.etcdHost" (list $ (printf "%s-etcd-%d" $.Release.Name .)) }}
{{- $own = append $own (printf "http://%s:2379" $host) }}
{{- end }}
{{- if eq (int .Values.etcd.members) 1 }}
{{- $own = list (printf "http://%s-etcd:2379" .Release.Name) }}
{{- end }}
{{- .Values.etcd.existing.endpoints | default $own | join "," }}
{{- end }}

{{- define "elastic-train.anyAddress" -}}
{{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- end }}

{{/* Ends in the list of arguments, so that more may follow. */}}
{{- define "elastic-train.etcdContainer" -}}
name: etcd
image: {{ .Values.etcd.image | default (include "elastic-train.image" .) | quote }}
{{ include "elastic-train.container" (list . list) }}
env:
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  # NVIDIA's images otherwise ask for all of the machine's GPUs.
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
ports:
  - {name: client, containerPort: 2379}
# No liveness probe: /health also fails without a quorum, which no restart would mend.
readinessProbe:
  httpGet: {path: /health, port: client}
  periodSeconds: 2
  timeoutSeconds: 2
resources:
  {{- toYaml .Values.etcd.resources | nindent 2 }}
volumeMounts:
  - {name: data, mountPath: /var/lib/etcd}
command: [etcd]
args:
  - --name=$(POD_NAME)
  - --data-dir=/var/lib/etcd/data
  - --auto-compaction-retention=1h
  - --logger=zap
  - --listen-client-urls=http://{{ include "elastic-train.anyAddress" . }}:2379
{{- end }}
