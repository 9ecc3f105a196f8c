# One training job on a cluster of its own. A retry resumes from the run's checkpoint.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distrec-train
spec:
  entrypoint: >-
    python -m distrec train s3://my-bucket/data/netflix --out s3://my-bucket/runs/deepae
    --job deepae-netflix --workers 2:8 --device cuda
  shutdownAfterJobFinishes: true
  backoffLimit: 2
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay keeps one in a secret with the cluster's name, and gives it to every pod
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head runs the driver, and no workers
        num-gpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: distrec  # your build of cluster/Dockerfile
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}  # or it would see its node's GPUs
              envFrom:
                - secretRef: {name: distrec-storage, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: distrec
                envFrom:
                  - secretRef: {name: distrec-storage, optional: true}
                resources:
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
