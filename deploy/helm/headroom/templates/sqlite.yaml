{{- if .Values.sqlite.enabled }}
{{- if or (gt (int .Values.web.replicas) 1) (gt (int .Values.worker.replicas) 0) }}
  {{- fail "sqlite.enabled needs web.replicas 1 and worker.replicas 0" }}
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "headroom.name" . }}
  {{- include "headroom.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.sqlite.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.sqlite.size }}}
{{- end }}
