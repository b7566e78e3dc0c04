apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: swarmflow
          image: swarmflow
          # TLS checks the name that is dialled, and no certificate can list every pod's IP. So a pod
          # advertises its IP as a name, 10-1-2-3.NAMESPACE.pod.cluster.local, which one wildcard covers.
          # Port 0 stands for that of --listen.
          command:
            - bash
            - -c
            - exec "$@" --advertise="${POD_IP//./-}.$POD_NAMESPACE.pod.cluster.local:0"
            - bash
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: SWARMFLOW_LOG_FORMAT, value: json}
            - {name: SWARMFLOW_TLS_CA, value: /etc/swarmflow/tls/ca.crt}
            - {name: SWARMFLOW_TLS_CERT, value: /etc/swarmflow/tls/tls.crt}
            - {name: SWARMFLOW_TLS_KEY, value: /etc/swarmflow/tls/tls.key}
            - {name: SWARMFLOW_TOKEN_FILE, value: /etc/swarmflow/tokens/token}
          volumeMounts:
            - {name: tls, mountPath: /etc/swarmflow/tls, readOnly: true}
            - {name: tokens, mountPath: /etc/swarmflow/tokens, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: tls
          secret: {secretName: swarmflow-tls}
        - name: tmp
          emptyDir: {}
