# Serves every node's domain, so that any pod with the token can pull flows from any node.
apiVersion: v1
kind: Service
metadata:
  name: node-server
  labels:
    app.kubernetes.io/component: node
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/instance: node-server}
  ports:
    - {name: control, port: 7440}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-server
  labels:
    app.kubernetes.io/component: node
spec:
  selector:
    matchLabels: {app.kubernetes.io/instance: node-server}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/instance: node-server
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet creates the directory for root alone.
        - name: own-domain
          image: grainline
          command: [chown, "10001:10001", /domain]
          resources:
            limits: {cpu: 100m, memory: 32Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
      containers:
        - name: serve
          image: grainline
          args:
            - serve
            - --domain=/domain
            - --listen=0.0.0.0:7440
            - --token-file=/token/token
            - --monitor-token-file=/token/monitor-token
          ports:
            - {name: control, containerPort: 7440}
          livenessProbe:
            httpGet: {path: /healthz, port: control}
          readinessProbe:
            httpGet: {path: /readyz, port: control}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits:
              cpu: "2"
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: domain, mountPath: /domain, readOnly: true}
            - {name: token, mountPath: /token, readOnly: true}
      volumes:
        - name: domain
          hostPath: {path: /dev/shm/mxl, type: DirectoryOrCreate}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}, {key: monitor-token, path: monitor-token}]
