apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - disruption-budget.yaml

labels:
  - pairs:
      app.kubernetes.io/name: ctxstream
    includeSelectors: true

# Set newName to where you pushed the image.
images:
  - name: ctxstream
    newTag: 0.3.0

# Any setting in docs/settings.md can go here. A change rolls the workers.
configMapGenerator:
  - name: ctxstream
    literals:
      - CTXSTREAM_BOOTSTRAP_SERVERS=kafka:9092
      - CTXSTREAM_GROUP_ID=ctxstream
      - CTXSTREAM_LOG_FORMAT=json
