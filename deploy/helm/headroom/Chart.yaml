apiVersion: v2
name: headroom
description: A capacity dashboard for Kubernetes GPU clusters
version: 0.1.0
appVersion: "0.1.0"
