# Stage workers on spot GPU nodes. Scale it up once the swarmflow-cuda image is there.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-worker
  labels: {app.kubernetes.io/component: worker}
spec:
  replicas: 0
  selector:
    matchLabels: {app: gpu-worker}
  template:
    metadata:
      labels: {app: gpu-worker}
    spec:
      # The label and the taints are examples: use those of your spot node pool.
      nodeSelector: {node-pool: spot-gpu}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: spot, operator: Exists, effect: NoSchedule}
        # The run has left a lost node long before the default five minutes are over.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      containers:
        - name: swarmflow
          args:
            - swarmflow-worker
            - --roles=stages
            - --listen=0.0.0.0:7434
            - --allow-root=/shared
            - --device=cuda:0
            - --metrics=0.0.0.0:9435
            - --public-metrics
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {nvidia.com/gpu: 1, memory: 16Gi}
