apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
spec:
  # A Job cannot be changed, so it makes way for the next release's.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: swarmflow
          image: swarmflow
          args: [swarmflow-server, migrate]
          env:
            - name: SWARMFLOW_DB
              valueFrom: {secretKeyRef: {name: swarmflow-database, key: url}}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
