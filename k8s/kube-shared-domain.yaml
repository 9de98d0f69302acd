# A writer and a reader in two pods that share a domain on their node's tmpfs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shared-writer
  labels:
    app.kubernetes.io/component: shared
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: shared-writer}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: shared
        app.kubernetes.io/instance: shared-writer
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
        - name: writer
          image: grainline
          args:
            - write
            - --domain=/domain
            - --id=5fbec3b1-1b0f-417d-9059-8b94a47197ed
            - --video=$(VIDEO)
          env:
            - {name: VIDEO, value: 1280x720p25}
          readinessProbe:
            exec: {command: [grainline, info, --domain=/domain, 5fbec3b1-1b0f-417d-9059-8b94a47197ed]}
            periodSeconds: 5
            timeoutSeconds: 3
          # A ring counts against the memory of the container that creates it.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits:
              cpu: "1"
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
      volumes:
        - name: domain
          hostPath: {path: /dev/shm/mxl, type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shared-reader
  labels:
    app.kubernetes.io/component: shared
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: shared-reader}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: shared
        app.kubernetes.io/instance: shared-reader
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/instance: shared-writer}
      containers:
        - name: reader
          image: grainline
          args:
            - read
            - --domain=/domain
            - 5fbec3b1-1b0f-417d-9059-8b94a47197ed
            - --output=$(OUTPUT)
          env:
            - {name: OUTPUT, value: /dev/null}
          readinessProbe:
            exec: {command: [grainline, info, --domain=/domain, 5fbec3b1-1b0f-417d-9059-8b94a47197ed]}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits:
              cpu: "1"
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: domain, mountPath: /domain, readOnly: true}
      volumes:
        - name: domain
          hostPath: {path: /dev/shm/mxl, type: DirectoryOrCreate}
