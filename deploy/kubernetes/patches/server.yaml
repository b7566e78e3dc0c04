apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/component: server}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9433"}
    spec:
      containers:
        - name: swarmflow
          env:
            - name: SWARMFLOW_DB
              valueFrom: {secretKeyRef: {name: swarmflow-database, key: url}}
          ports:
            - {name: grpc, containerPort: 7433}
            - {name: metrics, containerPort: 9433}
          # The kubelet's own gRPC probe does not speak TLS.
          readinessProbe:
            exec:
              command: [swarmctl, cluster, health, --this-server, "--address=localhost:7433"]
            periodSeconds: 5
            timeoutSeconds: 5
          # Not the health check: a server outlasts an outage of its database, and a restart would not help.
          livenessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 10
            failureThreshold: 6
      volumes:
        - name: tokens
          secret:
            secretName: swarmflow-tokens
            items:
              - {key: tokens.json, path: tokens.json}
              - {key: server.token, path: token}
