# Trains on 2 pods with 4 GPUs each, with no operator. docs/kubernetes.md explains it.
#
#   head -c 24 /dev/urandom | base64 | kubectl create secret generic dlrun --from-file=secret=/dev/stdin
#   kubectl apply -f volume.yaml -f job.yaml
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None # Gives each pod the name train-INDEX.train.
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2 # The same number as in parallelism and --nnodes.
  parallelism: 2
  backoffLimitPerIndex: 10 # How often a pod is replaced. An eviction costs every index one.
  maxFailedIndexes: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      terminationGracePeriodSeconds: 150 # More than --grace, in which the script saves.
      containers:
        - name: node
          image: registry.example.com/train:1 # Has dlrun, PyTorch and, in its working directory, train.py.
          command:
            - dlrun
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - --nproc-per-node=gpu
            - --max-restarts=3
            - --grace=2m
            - --output-dir=/mnt/runs/train
            - train.py
          env:
            - name: DLRUN_SECRET
              valueFrom:
                secretKeyRef: {name: dlrun, key: secret}
          resources:
            limits:
              nvidia.com/gpu: 4
          volumeMounts:
            - {name: runs, mountPath: /mnt/runs}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: runs}
        - name: shm # A container's own 64 MB are too little for NCCL and for data loaders.
          emptyDir: {medium: Memory}
