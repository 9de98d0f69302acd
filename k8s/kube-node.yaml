# A Grainline node on every host. A pod that mounts its host's domain can then read any host's flows.
apiVersion: v1
kind: Service
metadata:
  name: node
  labels:
    app.kubernetes.io/component: node
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/instance: node}
  ports:
    - {name: control, port: 7440}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node
  labels:
    app.kubernetes.io/component: node
spec:
  selector:
    matchLabels: {app.kubernetes.io/instance: node}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/instance: node
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet creates the directories for root alone.
        - name: own-directories
          image: grainline
          command: [chown, "10001:10001", /domain, /state]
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
            - {name: state, mountPath: /state}
      containers:
        - name: node
          image: grainline
          env:
            - {name: HOST, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          args:
            - node
            - --name=$(HOST)
            - --domain=/domain
            - --listen=0.0.0.0:7440
            - --peer=node:7440
            - --no-mdns
            - --routes=/state/routes.json
            # Replicas and destinations count against this container's memory.
            - --max-space=2GB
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
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
            - {name: state, mountPath: /state}
            - {name: token, mountPath: /token, readOnly: true}
      volumes:
        - name: domain
          hostPath: {path: /dev/shm/mxl, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/grainline, type: DirectoryOrCreate}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}, {key: monitor-token, path: monitor-token}]
