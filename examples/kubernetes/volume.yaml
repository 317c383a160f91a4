# Holds the checkpoints and the job's record, which must outlive the pods.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
spec:
  accessModes: [ReadWriteMany] # Set storageClassName if your default class cannot do this.
  resources:
    requests:
      storage: 100Gi
