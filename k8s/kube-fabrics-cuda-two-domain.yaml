# Two pods with a GPU each, replicating a CUDA flow over verbs, which is not encrypted.
#
# Kubernetes gives a GPU to one container, so each pod's two programs share one; if either ends, it restarts.
# Adapt and apply rdma-network.yaml first, and change the RDMA resource to the name that your device plugin offers.
# HMEM=require refuses to stage frames through host memory, and needs an image whose libfabric was built with CUDA.
apiVersion: v1
kind: Service
metadata:
  name: cuda-source
  labels:
    app.kubernetes.io/component: cuda
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/instance: cuda-source}
  ports:
    - {name: control, port: 7440}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cuda-source
  labels:
    app.kubernetes.io/component: cuda
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: cuda-source}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cuda
        app.kubernetes.io/instance: cuda-source
      annotations: {k8s.v1.cni.cncf.io/networks: rdma}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: source
          image: grainline
          command: [bash, -c]
          args:
            - |
              trap 'kill $(jobs -p); wait' EXIT
              grainline write --domain=/domain --id=5fbec3b1-1b0f-417d-9059-8b94a47197ed --video="$VIDEO" --payload="$PAYLOAD" &
              grainline serve --domain=/domain --listen=0.0.0.0:7440 --token-file=/token/token \
                --monitor-token-file=/token/monitor-token --provider="$PROVIDER" --hmem="$HMEM" &
              wait -n
          env:
            - {name: VIDEO, value: 3840x2160p50}
            - {name: PAYLOAD, value: cuda}
            - {name: PROVIDER, value: verbs}
            - {name: HMEM, value: prefer}
            - {name: PATH, value: "/usr/local/rdma:/usr/local/bin:/usr/bin:/bin"}
          ports:
            - {name: control, containerPort: 7440}
          livenessProbe:
            httpGet: {path: /healthz, port: control}
          readinessProbe:
            httpGet: {path: /readyz, port: control}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits:
              cpu: "2"
              memory: 2Gi
              nvidia.com/gpu: 1
              rdma/hca_shared_devices_a: 1
          # Registering rings needs IPC_LOCK, which a user other than root gets only from a program's file.
          # The copy in /usr/local/rdma has it, and no other capability can be gained.
          securityContext:
            allowPrivilegeEscalation: true
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
            - {name: token, mountPath: /token, readOnly: true}
      volumes:
        - name: domain
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}, {key: monitor-token, path: monitor-token}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cuda-replica
  labels:
    app.kubernetes.io/component: cuda
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/instance: cuda-replica}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cuda
        app.kubernetes.io/instance: cuda-replica
      annotations: {k8s.v1.cni.cncf.io/networks: rdma}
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
                matchLabels: {app.kubernetes.io/instance: cuda-source}
      containers:
        - name: replica
          image: grainline
          command: [bash, -c]
          args:
            - |
              trap 'kill $(jobs -p); wait' EXIT
              grainline pull cuda-source:7440 --all --domain=/domain --token-file=/token/token --ports=7450-7450 \
                --listen=0.0.0.0:7440 --monitor-token-file=/token/monitor-token \
                --payload="$PAYLOAD" --provider="$PROVIDER" --hmem="$HMEM" >&2 &
              grainline read --domain=/domain 5fbec3b1-1b0f-417d-9059-8b94a47197ed --output="$OUTPUT" &
              wait -n
          env:
            - {name: OUTPUT, value: /dev/null}
            - {name: PAYLOAD, value: cuda}
            - {name: PROVIDER, value: verbs}
            - {name: HMEM, value: prefer}
            - {name: PATH, value: "/usr/local/rdma:/usr/local/bin:/usr/bin:/bin"}
          ports:
            - {name: control, containerPort: 7440}
            - {name: media, containerPort: 7450}
          livenessProbe:
            httpGet: {path: /healthz, port: control}
          readinessProbe:
            httpGet: {path: /readyz, port: control}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits:
              cpu: "2"
              memory: 2Gi
              nvidia.com/gpu: 1
              rdma/hca_shared_devices_a: 1
          # Registering rings needs IPC_LOCK, which a user other than root gets only from a program's file.
          # The copy in /usr/local/rdma has it, and no other capability can be gained.
          securityContext:
            allowPrivilegeEscalation: true
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
            - {name: token, mountPath: /token, readOnly: true}
      volumes:
        - name: domain
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}, {key: monitor-token, path: monitor-token}]
