apiVersion: apps/v1
kind: Deployment
metadata:
  name: history
  labels: {app.kubernetes.io/component: server}
spec:
  replicas: 2
  selector:
    matchLabels: {app: history}
  template:
    metadata:
      labels: {app: history}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: history}}
      containers:
        - name: swarmflow
          args:
            - swarmflow-server
            - start
            - --services=history
            - --listen=0.0.0.0:7433
            - --tokens=/etc/swarmflow/tokens/tokens.json
            - --metrics=0.0.0.0:9433
            - --public-metrics
          resources:
            requests: {cpu: "1", memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: history
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: history}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: matching
  labels: {app.kubernetes.io/component: server}
spec:
  replicas: 2
  selector:
    matchLabels: {app: matching}
  template:
    metadata:
      labels: {app: matching}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: matching}}
      containers:
        - name: swarmflow
          args:
            - swarmflow-server
            - start
            - --services=matching
            - --listen=0.0.0.0:7433
            - --tokens=/etc/swarmflow/tokens/tokens.json
            - --metrics=0.0.0.0:9433
            - --public-metrics
          resources:
            requests: {cpu: "1", memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: matching
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: matching}
---
# Any server takes any call, and passes it to the one that holds the shard.
apiVersion: v1
kind: Service
metadata:
  name: swarmflow
spec:
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: grpc, port: 7433, targetPort: grpc}
