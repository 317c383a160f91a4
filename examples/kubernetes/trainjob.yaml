# Trains on 2 pods with 4 GPUs each, under Kubeflow Trainer 2. docs/kubernetes.md explains it.
#
#   head -c 24 /dev/urandom | base64 | kubectl create secret generic dlrun --from-file=secret=/dev/stdin
#   kubectl apply -f volume.yaml -f trainjob.yaml
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: dlrun
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {} # Has Trainer set PET_NNODES and the other variables of torchrun, which dlrun reads too.
  template:
    spec:
      replicatedJobs:
        - name: node # Trainer looks for this name, the container's, and the label.
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimitPerIndex: 10 # How often a pod is replaced. An eviction costs every index one.
              maxFailedIndexes: 0
              template:
                spec:
                  restartPolicy: Never
                  terminationGracePeriodSeconds: 150 # More than --grace, in which the script saves.
                  containers:
                    - name: node
                      env:
                        - name: DLRUN_SECRET
                          valueFrom:
                            secretKeyRef: {name: dlrun, key: secret}
                      volumeMounts:
                        - {name: runs, mountPath: /mnt/runs}
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    - name: runs
                      persistentVolumeClaim: {claimName: runs}
                    - name: shm # A container's own 64 MB are too little for NCCL and for data loaders.
                      emptyDir: {medium: Memory}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef: {kind: TrainingRuntime, name: dlrun}
  trainer:
    image: registry.example.com/train:1 # Has dlrun, PyTorch and, in its working directory, train.py.
    command: [dlrun, --max-restarts=3, --grace=2m, --output-dir=/mnt/runs/train, train.py]
    numNodes: 2
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 4
