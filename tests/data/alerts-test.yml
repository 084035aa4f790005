# For `promtool test rules`: each alert fires for the job "sick", "looping" or "gone", and none for the others.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'elastic_train_last_step_timestamp_seconds{job_id="sick"}', values: 0x70}
      - {series: 'elastic_train_nodes{job_id="sick", role="member"}', values: 1x70}
      - {series: 'elastic_train_min_nodes{job_id="sick"}', values: 2x70}
      - {series: 'elastic_train_checkpoint_age_seconds{job_id="sick"}', values: 0+60x70}
      - {series: 'elastic_train_checkpoint_failures_total{job_id="sick"}', values: 0x60 1x9}
      - {series: 'elastic_train_lost_seconds_total{job_id="sick"}', values: 0+10x70}
      - {series: 'elastic_train_corruptions_total{job_id="sick"}', values: 0x60 1x9}
      - {series: 'elastic_train_quarantined{job_id="sick", node_id="a"}', values: 0x60 1x2 0x6}
      - {series: 'elastic_train_quarantined{job_id="well", node_id="a"}', values: 0x70}
      - {series: 'elastic_train_etcd_up{job_id="sick"}', values: 0x70}
      - {series: 'elastic_train_step{job_id="sick"}', values: 5x70}
      # Its agent starts again every 10 minutes, and never makes a step.
      - {series: 'elastic_train_last_step_timestamp_seconds{job_id="looping"}', values: 0x9 600x9 1200x9 1800x9 2400x9 3000x9 3600x9}
      - {series: 'elastic_train_last_step_timestamp_seconds{job_id="starting"}', values: _x60 3600x9}
      - {series: 'elastic_train_last_step_timestamp_seconds{job_id="finished"}', values: 0+60x50 3000x2}
      - {series: 'elastic_train_step{job_id="finished"}', values: 0+9x50 450x2}
      # Node b has been left behind, which is no reason to wake anybody.
      - {series: 'elastic_train_last_step_timestamp_seconds{job_id="well", node_id="a"}', values: 0+60x70}
      - {series: 'elastic_train_last_step_timestamp_seconds{job_id="well", node_id="b"}', values: 0x70}
      - {series: 'elastic_train_step{job_id="well", node_id="a"}', values: 0+9x70}
      - {series: 'elastic_train_step{job_id="well", node_id="b"}', values: 5x70}
      - {series: 'elastic_train_nodes{job_id="well", role="member"}', values: 2x70}
      - {series: 'elastic_train_nodes{job_id="well", role="spare"}', values: 0x70}
      - {series: 'elastic_train_min_nodes{job_id="well"}', values: 2x70}
      - {series: 'elastic_train_checkpoint_age_seconds{job_id="well", node_id="a"}', values: 100x70}
      - {series: 'elastic_train_checkpoint_failures_total{job_id="well"}', values: 1x70}
      - {series: 'elastic_train_lost_seconds_total{job_id="well"}', values: 0+1x70}
      - {series: 'elastic_train_corruptions_total{job_id="well"}', values: 0x70}
      - {series: 'elastic_train_etcd_up{job_id="well", node_id="a"}', values: 1x70}
      - {series: 'elastic_train_etcd_up{job_id="well", node_id="b"}', values: 0x70}
      - {series: 'elastic_train_remaining_seconds{job_id="well"}', values: 9000x70}
      - {series: 'elastic_train_remaining_seconds{job_id="gone"}', values: 9000x30}
      - {series: 'elastic_train_remaining_seconds{job_id="finished"}', values: 1810-60x30}
    promql_expr_test:
      - expr: count by (job_id) (count by (job_id, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 68m
        exp_samples:
          - {labels: '{job_id="sick"}', value: 8}
          - {labels: '{job_id="looping"}', value: 1}
          - {labels: '{job_id="gone"}', value: 1}
