# Alert rules for agents that are scraped on --http. Nodes come and go, so no rule minds one that is
# down: each asks whether the job is getting on. Fit the times to your steps and your saves.
groups:
  - name: elastic-train
    rules:
      # It has agents, had some a quarter of an hour ago, and none has made a step since. The time of
      # the last step would not do: a new agent gives its start for that, so restarts would hide it.
      - alert: ElasticTrainStalled
        expr: >
          count by (job_id) (last_over_time(elastic_train_last_step_timestamp_seconds[10m]))
            and on (job_id) last_over_time(elastic_train_last_step_timestamp_seconds[15m] offset 15m)
            unless on (job_id) changes(elastic_train_step[15m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} has committed no step for 15 minutes"

      - alert: ElasticTrainGone
        expr: >
          min by (job_id) (last_over_time(elastic_train_remaining_seconds[1h])) > 300
            unless on (job_id) elastic_train_etcd_up
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} has no agent left, and had not finished; was it stopped?"

      - alert: ElasticTrainTooFewNodes
        expr: >
          max by (job_id) (elastic_train_nodes{role="member"})
            < max by (job_id) (elastic_train_min_nodes)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} has too few nodes to train"

      - alert: ElasticTrainCheckpointOld
        expr: max by (job_id) (elastic_train_checkpoint_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} has saved nothing for {{ $value | humanizeDuration }}"

      - alert: ElasticTrainSaveFailed
        expr: max by (job_id) (increase(elastic_train_checkpoint_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} could not write a checkpoint"

      - alert: ElasticTrainLosingTime
        expr: max by (job_id) (increase(elastic_train_lost_seconds_total[1h])) > 360
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} lost over a tenth of the last hour to faults"

      - alert: ElasticTrainCorruption
        expr: max by (job_id) (increase(elastic_train_corruptions_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A replica of job {{ $labels.job_id }} changed by itself; its events name the machine"

      # A short term may be over before anybody looks, and the machine is still sick.
      - alert: ElasticTrainNodeQuarantined
        expr: max by (job_id, node_id) (max_over_time(elastic_train_quarantined[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node_id }} of job {{ $labels.job_id }} keeps failing, and was kept out"

      - alert: ElasticTrainEtcdAway
        expr: max by (job_id) (elastic_train_etcd_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No node of job {{ $labels.job_id }} can use etcd, so it cannot regroup after a fault"
