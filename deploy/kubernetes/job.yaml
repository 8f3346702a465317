# Runs a suite in shards, and merges them. The Job completes if the merged run passes, and fails if
# it does not. Set the image, then `kubectl create -f job.yaml` for each run.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: reeval-
  namespace: reeval-runners
spec:
  completionMode: Indexed
  completions: &shards 3
  parallelism: *shards
  ttlSecondsAfterFinished: 604800
  activeDeadlineSeconds: 86400
  # For a runner that crashed or ran out of memory. An evicted one is started again uncounted.
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget }]
      # reeval's own verdicts, which would only be paid for again.
      - action: FailJob
        onExitCodes: { operator: In, values: [1, 2, 3] }
  template:
    spec:
      serviceAccountName: runner
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: runner
          # Its working folder is your project, with node_modules, and belongs to user 1000.
          image: registry.example.com/team/evals
          command: [bash, -ec]
          args:
            - |
              # Passes an eviction's SIGTERM on, so that reeval deletes its pods.
              reeval() { node_modules/.bin/reeval "$@" & wait $!; }
              trap 'kill $!; wait; exit 143' TERM

              shard=$((JOB_COMPLETION_INDEX + 1))
              results=/results/$JOB
              mkdir -p "$results"
              if [ ! -d "$results/shard-$shard" ]; then
                reeval run --shard "$shard/$SHARDS" --fail-on never
                # An evicted runner of this shard had the same name, and may have left half a copy.
                rm -rf "$results/$HOSTNAME"
                cp -r .reeval/runs "$results/$HOSTNAME"
                mv -T "$results/$HOSTNAME" "$results/shard-$shard"
              fi

              # The last shard is the last to start, so it can wait for the others.
              [ "$shard" = "$SHARDS" ] || exit 0
              for other in $(seq "$SHARDS"); do
                until [ -d "$results/shard-$other" ]; do sleep 2; done
              done
              rm -rf .reeval/runs
              reeval merge "$results"/shard-*/*.json --junit "$results/junit.xml" || code=$?
              [ ! -d .reeval/runs ] || cp -rT .reeval/runs "$results/merged"
              exit "${code:-0}"
          env:
            - name: SHARDS
              valueFrom: { resourceFieldRef: { resource: requests.ephemeral-storage } }
            - { name: REEVAL_CONCURRENCY, value: "32" }
            - { name: CI, value: "true" }
            - name: JOB
              valueFrom:
                { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
          envFrom:
            - secretRef: { name: keys }
          resources:
            # A pod is not told its Job's completions, so they reach SHARDS as a request for bytes.
            requests: { cpu: 500m, memory: 1Gi, ephemeral-storage: *shards }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: results, mountPath: /results }
      volumes:
        - name: results
          persistentVolumeClaim: { claimName: results }
