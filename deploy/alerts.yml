# Prometheus rules for the metrics of `ovpnlab watch`.
groups:
  - name: ovpnlab
    rules:
      - alert: OpenVPNIsSlow
        expr: avg_over_time(ovpnlab_cause[10m]) >= 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} is slow: {{ $labels.code }}"
          description: The newest profile that ovpnlab watch saved has the evidence and the fix.
      - alert: OpenVPNStandsStill
        expr: increase(ovpnlab_blocked_seconds_total[10m]) > 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} stopped all traffic for over 5 s in ten minutes"
      - alert: OpenVPNDropsPackets
        expr: >
          sum without (place) (rate(ovpnlab_dropped_packets_total[10m]))
          > 0.01 * sum without (direction) (rate(ovpnlab_packets_total[10m])) + 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }} drops over 1% of its packets"
      - alert: OpenVPNIsNearlyFull
        expr: avg_over_time(ovpnlab_busy_ratio[30m]) > 0.75
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.server }} uses over 75% of its core"
      - alert: OpenVPNIsDown
        expr: ovpnlab_server_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.server }} has ended and has not come back"
      - alert: OvpnlabWatchIsStale
        expr: >
          time() - ovpnlab_last_interval_timestamp_seconds > 900
          or absent_over_time(ovpnlab_last_interval_timestamp_seconds[15m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ovpnlab watch has stopped, or has found no OpenVPN for 15 minutes
