{{- $agents := .Values.agents }}
{{- $labels := include "elastic-train.labels" (list . "agent") }}
{{- $perPod := eq .Values.storage.mode "perPod" }}
{{- $args := concat $agents.args $agents.script }}
{{- if and $perPod (not $agents.script) }}
{{- $replicas := .Values.storage.replicas | default $agents.max | int }}
{{- $args = prepend $args (printf "--set=checkpoint.replicas=%d" $replicas) }}
{{- end }}
{{- $resources := deepCopy $agents.resources }}
{{- if $agents.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $agents.gpus)) }}
{{- end }}
{{- /* A Job's pods all have one claim, or claims that go with them. So with a claim for each pod,
       each pod has a Job of its own, whose next pod finds the same volume. */}}
{{- range $slot := until (ternary (int $agents.count) 1 $perPod) }}
{{- with $ }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}{{ if $perPod }}-{{ $slot }}{{ end }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  # Without `completions` this may change at any time, and the first pod to exit 0 ends the making
  # of new ones. An agent exits 0 only once the whole job is finished.
  parallelism: {{ ternary 1 (int $agents.count) $perPod }}
  backoffLimit: {{ int $agents.backoffLimit }}
  podFailurePolicy:
    rules:
      # The whole job has failed, or was stopped.
      - action: FailJob
        onExitCodes: {containerName: agent, operator: In, values: [3]}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # This node left, and the job goes on.
      - action: Ignore
        onExitCodes: {containerName: agent, operator: In, values: [75]}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
      {{- with $agents.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      # ELASTIC_GRACE, and time to say farewell.
      terminationGracePeriodSeconds: {{ add $agents.graceSeconds 10 }}
      {{- include "elastic-train.pod" . | nindent 6 }}
      {{- include "elastic-train.placement" $agents }}
      affinity:
        {{- if $agents.affinity }}
        {{- toYaml $agents.affinity | nindent 8 }}
        {{- else }}
        {{- include "elastic-train.spread" (list . "agent") | nindent 8 }}
        {{- end }}
      containers:
        - name: agent
          image: {{ include "elastic-train.image" . | quote }}
          {{- include "elastic-train.container" (list . $agents.capabilities) | nindent 10 }}
          command: [elastic-agent]
          {{- with $args }}
          args: {{ toJson . }}
          {{- end }}
          workingDir: /work
          env:
            {{- include "elastic-train.env" . | nindent 12 }}
            - name: ELASTIC_NODE_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: ELASTIC_ADVERTISE_ADDR
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: ELASTIC_NODES, value: "{{ int $agents.min }}:{{ int $agents.max }}"}
            - {name: ELASTIC_GRACE, value: "{{ int $agents.graceSeconds }}"}
            # A pod that gave up waiting would only be replaced by one that waits, without the state.
            - {name: ELASTIC_JOIN_TIMEOUT, value: "0"}
            - {name: ELASTIC_HTTP, value: "{{ include "elastic-train.anyAddress" . }}:9400"}
            - {name: ELASTIC_SECRET_FILE, value: /etc/elastic-train/secret/secret}
            {{- if not $agents.script }}
            - {name: ELASTIC_DEVICE, value: {{ if $agents.gpus }}cuda{{ else }}cpu{{ end }}}
            {{- else if $agents.gpus }}
            - {name: ELASTIC_NPROC_PER_NODE, value: "{{ int $agents.gpus }}"}
            {{- end }}
            {{- with $agents.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 9400}
          # The agent listens once it has checked the job, which may list a large data set.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          # Patient, since the others leave a stuck node behind in seconds anyway.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          # Ready means that it holds the state, or is a spare. The disruption budget counts on it.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            {{- include "elastic-train.mounts" . | nindent 12 }}
            - {name: secret, mountPath: /etc/elastic-train/secret, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        {{- if $perPod }}
        - name: work
          persistentVolumeClaim: {claimName: "{{ .Release.Name }}-work-{{ $slot }}"}
        {{- else }}
        {{- include "elastic-train.sharedVolume" . | nindent 8 }}
        {{- end }}
        {{- include "elastic-train.volumes" . | nindent 8 }}
        - name: secret
          secret: {secretName: {{ .Values.secret.existing | default .Release.Name | quote }}, defaultMode: 288}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: {{ $agents.shmSize | quote }}}
{{- end }}
{{- end }}
