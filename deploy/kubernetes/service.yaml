apiVersion: v1
kind: Service
metadata:
  name: ctxstream
spec:
  clusterIP: None
  # A worker that is restoring still has metrics to scrape.
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
