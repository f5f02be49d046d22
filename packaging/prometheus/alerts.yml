groups:
  - name: alloctop
    rules:
      # Two estimates of the time left, of which either is enough:
      # - alloctop's own, which ignores spikes, but is absent if the traced processes have different limits;
      # - the room under each limit over its rate of fall. The last 5 minutes must agree with the last 30, so that
      #   neither a job that has finished loading nor one short climb counts.
      - alert: JobRunsOutOfMemoryWithinTheHour
        expr: |
          alloctop_time_left_seconds < 3600
          or
          min without (process, rank, local_rank, slot) (
            alloctop_limit_room_bytes / -(deriv(alloctop_limit_room_bytes[30m]) < 0) < 3600
            and
            alloctop_limit_room_bytes / -(deriv(alloctop_limit_room_bytes[5m]) < 0) < 3600
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A job on {{ $labels.instance }} runs out of memory in about {{ $value | humanizeDuration }}
          description: For the cause and the line to blame, see the findings in http://{{ $labels.instance }}/report.json
