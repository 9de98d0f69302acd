# An all-reduce among the pods of an Indexed Job. Rank 0 prints the timings.
#
# Keep GRAINLINE_SIZE, completions and parallelism equal.
apiVersion: v1
kind: Service
metadata:
  name: collective
  labels:
    app.kubernetes.io/component: collective
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/instance: collective}
  ports:
    - {name: rendezvous, port: 7460}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: collective
  labels:
    app.kubernetes.io/component: collective
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 2
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels:
        app.kubernetes.io/component: collective
        app.kubernetes.io/instance: collective
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      subdomain: collective
      restartPolicy: Never
      containers:
        - name: rank
          image: grainline
          args:
            - bench
            - collective
            - --join
            - --op=all-reduce
            - --bytes=12K,1M
            - --rounds=$(ROUNDS)
          env:
            - {name: ROUNDS, value: "5"}
            - {name: GRAINLINE_SIZE, value: "2"}
            - {name: GRAINLINE_DOMAIN, value: /domain}
            - {name: GRAINLINE_RENDEZVOUS, value: "collective-0.collective:7460"}
            - {name: GRAINLINE_TOKEN_FILE, value: /token/token}
          ports:
            - {name: rendezvous, containerPort: 7460}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits:
              cpu: "2"
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: domain, mountPath: /domain}
            - {name: token, mountPath: /token, readOnly: true}
      volumes:
        - name: domain
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: token
          secret:
            secretName: grainline-token
            items: [{key: token, path: token}]
