{{- if and .Values.oidc.issuer (not (and .Values.url .Values.oidc.clientId)) }}
  {{- fail "oidc.issuer needs url and oidc.clientId" }}
{{- end }}
{{- include "headroom.deployment" (dict "root" . "component" "web" "runsJobs" (eq (int .Values.worker.replicas) 0)) }}
          args: [serve, --bind, "0.0.0.0:8000"]
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:  # Half an hour, for a migration.
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          lifecycle:
            preStop:  # Requests keep coming until the ingress hears of it.
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "headroom.name" . }}
  {{- include "headroom.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "headroom.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: http, port: 8000, targetPort: http}
