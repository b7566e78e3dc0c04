apiVersion: apps/v1
kind: Deployment
metadata:
  name: workflow-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: workflow-worker}
  template:
    metadata:
      labels: {app: workflow-worker}
    spec:
      containers:
        - name: swarmflow
          args:
            - swarmflow-worker
            - --roles=workflows
            - --metrics=0.0.0.0:9435
            - --public-metrics
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: workflow-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: workflow-worker}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stage-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: stage-worker}
  template:
    metadata:
      labels: {app: stage-worker}
    spec:
      containers:
        - name: swarmflow
          args:
            - swarmflow-worker
            - --roles=stages
            - --listen=0.0.0.0:7434
            - --allow-root=/shared
            - --metrics=0.0.0.0:9435
            - --public-metrics
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # The worker offers runs what its limits allow. Without them it would offer the whole node.
            limits: {cpu: "1", memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stage-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: stage-worker}
---
# Data and checkpoints. Name a storage class that many nodes can mount, if the default one is not.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
