# Two pods on different nodes, each with a domain of its own, replicating over encrypted TCP.
apiVersion: v1
kind: Service
metadata:
  name: tcp-source
  labels:
    app.kubernetes.io/component: tcp
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/instance: tcp-source}
  ports:
    - {name: control, port: 7440}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tcp-source
  labels:
    app.kubernetes.io/component: tcp
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: tcp-source}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: tcp
        app.kubernetes.io/instance: tcp-source
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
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
            - {name: token, mountPath: /token, readOnly: true}
      volumes:
        - name: domain
          emptyDir: {medium: Memory, sizeLimit: 192Mi}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}, {key: monitor-token, path: monitor-token}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tcp-replica
  labels:
    app.kubernetes.io/component: tcp
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: tcp-replica}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: tcp
        app.kubernetes.io/instance: tcp-replica
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/instance: tcp-source}
      containers:
        - name: pull
          image: grainline
          args:
            - pull
            - tcp-source:7440
            - --all
            - --domain=/domain
            - --token-file=/token/token
            - --monitor-token-file=/token/monitor-token
            - --listen=0.0.0.0:7440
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
              cpu: "1"
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
            - {name: token, mountPath: /token, readOnly: true}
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
          emptyDir: {medium: Memory, sizeLimit: 192Mi}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}, {key: monitor-token, path: monitor-token}]
