# The HTTP server on several nodes. It follows the live folder, so a promotion needs no rollout.
#   kubectl create secret generic distrec-api --from-literal=DISTREC_API_KEY=$(openssl rand -hex 32)
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: distrec
spec:
  serveConfigV2: |
    applications:
      - name: distrec
        import_path: distrec.distributed.serve:app
        route_prefix: /
        args:
          run: s3://your-bucket/live
        deployments:
          - name: distrec
            ray_actor_options: {num_cpus: 1}
            autoscaling_config: {min_replicas: 2, max_replicas: 16, target_ongoing_requests: 32}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # for Ray's own ports; KubeRay 1.5.1 or later
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the head holds no replica
      template:
        spec:
          containers:
            - name: head
              image: distrec  # your build of cluster/Dockerfile
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
    workerGroupSpecs:
      - groupName: serve
        replicas: 2
        minReplicas: 2
        maxReplicas: 16
        rayStartParams:
          num-cpus: "1"  # one replica a pod; the other core is for Ray's proxy
        template:
          spec:
            containers:
              - name: worker
                image: distrec
                envFrom:
                  - secretRef: {name: distrec-api}
                  - secretRef: {name: distrec-storage, optional: true}
                resources:  # a replica holds two runs while it switches
                  requests: {cpu: "2", memory: 6Gi}
                  limits: {cpu: "2", memory: 6Gi}
