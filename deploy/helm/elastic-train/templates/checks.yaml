{{- /* Refuses what values.schema.json cannot, and renders nothing. */ -}}
{{- $agents := .Values.agents }}
{{- $etcd := .Values.etcd.existing }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,44}$" .Release.Name) }}
{{- fail "the release's name becomes part of host names: give a letter, then up to 44 letters, digits or hyphens" }}
{{- end }}
{{- if gt (int $agents.min) (int $agents.max) }}
{{- fail "agents.min is above agents.max" }}
{{- end }}
{{- if and .Release.IsInstall (lt (int $agents.count) (int $agents.min)) }}
{{- fail "agents.count is below agents.min, so the job would never start" }}
{{- end }}
{{- /* What follows a script or a program is its own. */}}
{{- $isOurs := true }}
{{- range concat $agents.args $agents.script }}
{{- if and $isOurs (regexMatch "^--fresh(=|$)" .) }}
{{- fail "the agent's options have --fresh, with which a new pod could start the job over; use another release name" }}
{{- end }}
{{- $isOurs = and $isOurs (not (regexMatch "^([^-].*[.]py|--no[-_]python|-m|--module)$" .)) }}
{{- end }}
{{- range $agents.env }}
{{- if eq .name "ELASTIC_FRESH" }}
{{- fail "agents.env has ELASTIC_FRESH, with which a new pod could start the job over; use another release name" }}
{{- end }}
{{- end }}
{{- $cores := toString (dig "limits" "cpu" "" $agents.resources) }}
{{- if and (regexMatch "^[0-9.]+$" $cores) (lt (float64 $cores) (float64 $agents.gpus)) }}
{{- fail "each GPU's worker needs a core, and more for its loaders; raise agents.resources" }}
{{- end }}
{{- if gt (len (compact (list .Values.job.file .Values.job.existingConfigMap $agents.script))) 1 }}
{{- fail "give only one of job.file, job.existingConfigMap and agents.script" }}
{{- end }}
{{- if and .Values.job.file (hasKey (fromJson .Values.job.file) "Error") }}
{{- fail "job.file is not a JSON object; give the file's text, with --set-file job.file=PATH" }}
{{- end }}
{{- if and (eq .Values.storage.mode "perPod") .Values.storage.existingClaim }}
{{- fail "storage.existingClaim needs storage.mode=shared" }}
{{- end }}
{{- if and (eq .Values.storage.mode "perPod") (lookup "batch/v1" "Job" .Release.Namespace .Release.Name) }}
{{- fail (printf "this would delete the Job %s, and any volumes that belong to its pods; copy the checkpoints out, and delete that Job first" .Release.Name) }}
{{- end }}
{{- range $etcd.endpoints }}
{{- if and $etcd.user (not (regexMatch "^(https://|(http://)?(localhost|127[.0-9]+|\\[::1\\])(:|$))" .)) }}
{{- fail (printf "the etcd password would go to %s in clear; give that etcd TLS and write https://" .) }}
{{- end }}
{{- end }}
{{- if and (not $etcd.endpoints) (or $etcd.caSecret $etcd.certSecret $etcd.user $etcd.passwordSecret) }}
{{- fail "the chart's own etcd takes no certificate or user; give etcd.existing.endpoints" }}
{{- end }}
