apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: swarmflow

resources:
  - namespace.yaml
  - migrate.yaml
  - servers.yaml
  - workers.yaml
  - gpu-workers.yaml

images:
  - name: swarmflow
    newName: swarmflow # Where you pushed the image.
    newTag: latest
  - name: swarmflow-cuda
    newName: swarmflow-cuda
    newTag: latest

labels:
  - pairs: {app.kubernetes.io/name: swarmflow}
    includeSelectors: true

# What the workloads have in common. A patch's own name is ignored.
patches:
  - path: patches/process.yaml
    target: {kind: Deployment}
  - path: patches/server.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/component=server}
  - path: patches/worker.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/component=worker}
  - patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/image, value: swarmflow-cuda}
    target: {kind: Deployment, name: gpu-worker}
