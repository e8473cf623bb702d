{{- define "headroom.name" -}}
{{ ternary .Release.Name (printf "%s-headroom" .Release.Name) (contains "headroom" .Release.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "headroom.selector" -}}
app.kubernetes.io/name: headroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "headroom.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "headroom.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Empty unless headroom watches the cluster that it runs in. */}}
{{- define "headroom.watchesOwnCluster" -}}
{{ range .Values.clusters }}{{ if .inCluster }}true{{ end }}{{ end }}
{{- end }}

{{/* The value of HEADROOM_CLUSTERS. */}}
{{- define "headroom.clusters" -}}
{{- $all := dict }}
{{- range .Values.clusters }}
  {{- if eq .name "demo" }}{{ fail "clusters: the name demo is kept for the demo" }}{{ end }}
  {{- if hasKey $all .name }}{{ fail (printf "clusters: %s is listed twice" .name) }}{{ end }}
  {{- if and .inCluster .kubeconfigSecret }}{{ fail (printf "clusters: give %s inCluster or kubeconfigSecret, not both" .name) }}{{ end }}
  {{- $cluster := pick . "inCluster" "context" "interval" }}
  {{- if .kubeconfigSecret }}{{ $_ := set $cluster "kubeconfig" (printf "/kube/%s/config" .name) }}{{ end }}
  {{- $_ := set $all .name $cluster }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- define "headroom.env" -}}
{{- $plain := dict
  "HEADROOM_URL" .Values.url
  "HEADROOM_FROM_EMAIL" .Values.fromEmail
  "HEADROOM_CLUSTERS" (include "headroom.clusters" .)
  "HEADROOM_OIDC_ISSUER" .Values.oidc.issuer
  "HEADROOM_OIDC_CLIENT_ID" .Values.oidc.clientId
  "HEADROOM_OIDC_GROUPS_CLAIM" .Values.oidc.groupsClaim
  "HEADROOM_GROUP_ROLES" (ternary "" (toJson .Values.groupRoles) (empty .Values.groupRoles))
  "HEADROOM_HEARTBEAT_FILE" "/tmp/heartbeat"
}}
{{- range $name, $value := mergeOverwrite $plain .Values.env }}
{{- if ne (toString $value) "" }}
- name: {{ $name | quote }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
{{- /* Named one by one, so that a missing key stops the pod, and an unwanted one is blanked. */}}
{{- range $name, $needed := dict "HEADROOM_SECRET_KEY" true "DATABASE_URL" (not .Values.sqlite.enabled) "REDIS_URL" (gt (int .Values.worker.replicas) 0) }}
- name: {{ $name }}
  {{- if $needed }}
  valueFrom:
    secretKeyRef: {name: {{ $.Values.secretName | quote }}, key: {{ $name }}}
  {{- else }}
  value: ""
  {{- end }}
{{- end }}
{{- end }}

{{/* A Deployment, up to its container's own fields. Only pods that run jobs get clusters' credentials. */}}
{{- define "headroom.deployment" -}}
{{- $values := .root.Values }}
{{- $own := get $values .component -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "headroom.name" .root }}-{{ .component }}
  {{- include "headroom.metadata" .root | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    type: {{ ternary "Recreate" "RollingUpdate" $values.sqlite.enabled }}
  selector:
    matchLabels:
      {{- include "headroom.selector" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  template:
    metadata:
      labels:
        {{- include "headroom.selector" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "headroom.name" .root }}
      automountServiceAccountToken: {{ and .runsJobs (not (empty (include "headroom.watchesOwnCluster" .root))) }}
      enableServiceLinks: false  # They would be named HEADROOM_*.
      securityContext: {{ toJson $values.podSecurityContext }}
      imagePullSecrets: {{ toJson $values.image.pullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{ toJson $values.affinity }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $values.sqlite.enabled }}
        - {name: data, persistentVolumeClaim: {claimName: {{ include "headroom.name" .root }}}}
        {{- else }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- range $number, $cluster := $values.clusters }}
        {{- if and $.runsJobs .kubeconfigSecret }}
        # Optional, so that a missing one fails only its own cluster.
        - {name: kube-{{ $number }}, secret: {secretName: {{ quote .kubeconfigSecret }}, optional: true}}
        {{- end }}
        {{- end }}
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: {{ .component }}
          image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          envFrom:
            - secretRef: {name: {{ quote $values.secretName }}}
          env:
            {{- include "headroom.env" .root | trim | nindent 12 }}
          resources: {{ toJson $own.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
            {{- range $number, $cluster := $values.clusters }}
            {{- if and $.runsJobs .kubeconfigSecret }}
            - {name: kube-{{ $number }}, mountPath: /kube/{{ .name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
{{- end }}
