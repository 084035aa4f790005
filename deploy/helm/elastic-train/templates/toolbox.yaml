{{- if .Values.toolbox.enabled }}
{{- $labels := include "elastic-train.labels" (list . "toolbox") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-toolbox
  labels:
    {{- $labels | nindent 4 }}
spec:
  replicas: 1
  # Two at once could not share a ReadWriteOnce volume.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
    spec:
      # As process 1, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      {{- include "elastic-train.pod" . | nindent 6 }}
      {{- /* The agents' volumes may exist only on the agents' machines. */}}
      {{- include "elastic-train.placement" (omit .Values.agents "priorityClassName") }}
      containers:
        - name: toolbox
          image: {{ include "elastic-train.image" . | quote }}
          {{- include "elastic-train.container" (list . list) | nindent 10 }}
          command: [sleep, infinity]
          workingDir: /work
          env:
            {{- include "elastic-train.env" . | nindent 12 }}
            # NVIDIA's images otherwise ask for all of the machine's GPUs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- with .Values.agents.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- toYaml .Values.toolbox.resources | nindent 12 }}
          volumeMounts:
            {{- include "elastic-train.mounts" . | nindent 12 }}
            {{- range $index, $_ := .Values.toolbox.claims }}
            - {name: part-{{ $index }}, mountPath: /parts/{{ $index }}, readOnly: true}
            {{- end }}
      volumes:
        {{- if eq .Values.storage.mode "shared" }}
        {{- include "elastic-train.sharedVolume" . | nindent 8 }}
        {{- else }}
        - {name: work, emptyDir: {}}
        {{- end }}
        {{- include "elastic-train.volumes" . | nindent 8 }}
        {{- range $index, $claim := .Values.toolbox.claims }}
        - name: part-{{ $index }}
          persistentVolumeClaim: {claimName: {{ $claim | quote }}}
        {{- end }}
{{- end }}
