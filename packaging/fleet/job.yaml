# Runs a script in copies of a VM, each with its own INDEX. See docs/fleets.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: berth-batch
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: vm
          image: REGISTRY/berth:latest
          args:
            - run
            - --standalone
            - --env=INDEX=$(JOB_COMPLETION_INDEX)
            - oci://REGISTRY/team/web:1
            - --
            - sh
            - -c
            - echo $INDEX `wget -qO- 127.0.0.1`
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
