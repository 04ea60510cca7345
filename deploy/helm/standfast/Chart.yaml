apiVersion: v2
name: standfast
description: Redis or Valkey with a standfast voter beside each node, and an observer for apps' pods
type: application
# Both follow Cargo.toml.
version: 0.3.0
appVersion: 0.3.0
# Native sidecars are on by default from here.
kubeVersion: ">=1.29.0-0"
keywords: [redis, valkey, sentinel, failover]
