{{- if gt (int .Values.worker.replicas) 0 }}
{{- include "headroom.deployment" (dict "root" . "component" "worker" "runsJobs" true) }}
          args: [worker, --concurrency, {{ quote .Values.worker.concurrency }}]
          startupProbe:  # Half an hour, for a migration.
            exec: {command: [sh, -c, 'test -e "$HEADROOM_HEARTBEAT_FILE"']}
            periodSeconds: 3
            failureThreshold: 600
          livenessProbe:
            exec: {command: [sh, -c, 'find "$HEADROOM_HEARTBEAT_FILE" -mmin -3 | grep -q .']}
            periodSeconds: 30
            timeoutSeconds: 10
{{- end }}
