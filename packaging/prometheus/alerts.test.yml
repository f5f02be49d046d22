# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: alloctop's own estimate falls under an hour
    interval: 1m
    input_series:
      - series: alloctop_time_left_seconds{instance="node1:9797"}
        values: 4200-60x60
    alert_rule_test:
      - { alertname: JobRunsOutOfMemoryWithinTheHour, eval_time: 20m }
      - alertname: JobRunsOutOfMemoryWithinTheHour
        eval_time: 25m
        exp_alerts: &in45minutes
          - exp_labels: { severity: warning, instance: "node1:9797" }
            exp_annotations:
              summary: A job on node1:9797 runs out of memory in about 45m 0s
              description: For the cause and the line to blame, see the findings in http://node1:9797/report.json

  - name: of several jobs on a node one leaks, and its workers give one alert
    interval: 1m
    input_series:
      - series: alloctop_limit_room_bytes{instance="node1:9797", process="python", rank="0", slot="0"}
        values: 6606028800-62914560x100
      - series: alloctop_limit_room_bytes{instance="node1:9797", process="python", local_rank="1", slot="0"}
        values: 6606028800-62914560x100
      - series: alloctop_limit_room_bytes{instance="node1:9797", process="sidecar", slot="0"}
        values: 1000000x100
    alert_rule_test:
      - { alertname: JobRunsOutOfMemoryWithinTheHour, eval_time: 50m }
      - { alertname: JobRunsOutOfMemoryWithinTheHour, eval_time: 60m, exp_alerts: *in45minutes }

  - name: both estimates give one alert
    interval: 1m
    input_series:
      - series: alloctop_time_left_seconds{instance="node1:9797"}
        values: 4200-60x60
      - series: alloctop_limit_room_bytes{instance="node1:9797", process="python", slot="0"}
        values: 4404019200-62914560x60
    alert_rule_test:
      - { alertname: JobRunsOutOfMemoryWithinTheHour, eval_time: 25m, exp_alerts: *in45minutes }

  - name: loading, a slow leak, a full but steady job and a sawtooth give none
    interval: 1m
    input_series:
      - series: alloctop_limit_room_bytes{instance="loading", process="python", slot="0"}
        values: 9000000000-2000000000x4 1000000000x60
      - series: alloctop_limit_room_bytes{instance="slow", process="python", slot="0"}
        values: 9000000000-1000000x65
      - series: alloctop_time_left_seconds{instance="slow"}
        values: 540000-60x65
      - series: alloctop_limit_room_bytes{instance="full", process="python", slot="0"}
        values: 0x65
      - series: alloctop_limit_room_bytes{instance="sawtooth", process="python", slot="0"}
        values: 9000-1000x7 9000-1000x7 9000-1000x7 9000-1000x7 9000-1000x7
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 65m
        exp_samples: []
