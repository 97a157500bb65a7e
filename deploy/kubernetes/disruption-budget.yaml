apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ctxstream
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ctxstream
