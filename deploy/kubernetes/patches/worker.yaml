apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9435"}
    spec:
      containers:
        - name: swarmflow
          env:
            - {name: SWARMFLOW_ADDRESS, value: "swarmflow:7433"}
          ports:
            - {name: metrics, containerPort: 9435}
          livenessProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: shared}
        - name: tokens
          secret:
            secretName: swarmflow-tokens
            items:
              - {key: worker.token, path: token}
