# Copies of a VM whose server is already running. See docs/fleets.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-service
spec:
  replicas: 2
  selector:
    matchLabels: {app: berth-service}
  template:
    metadata:
      labels: {app: berth-service}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: vm
          image: REGISTRY/berth:latest
          args:
            - run
            - --standalone
            - --publish=0.0.0.0:8080:80
            - oci://REGISTRY/team/web:1
          ports:
            - {name: http, containerPort: 8080}
          # The port accepts callers whatever the guest does, so a TCP probe would prove nothing.
          startupProbe:
            httpGet: {port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: http}
            timeoutSeconds: 10
          env:
            - {name: DOCKER_CONFIG, value: /etc/berth/registry}
            - {name: SSL_CERT_DIR, value: /etc/berth/registry}
          resources:
            limits:
              memory: 384Mi # the VM's memory and an eighth more, but at least 96Mi more
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/berth}
            - {name: registry, mountPath: /etc/berth/registry}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: registry, secret: {secretName: berth-registry, optional: true}}
