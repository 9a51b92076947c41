# A scan on Kubernetes, with KubeRay 1.7 or later. The GPU group scales up from zero, and the cluster is deleted when
# the job ends.
# Set the image, the two locations, and a service account whose role has iam-policy.json.
# A finished RayJob is terminal. To resume, run `kubectl replace --force -f infra/rayjob.yaml`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cracksys-scan
spec:
  # cracksys-retry resumes after any exit status but 2. KubeRay's backoffLimit would also retry an invalid command.
  entrypoint: cracksys-retry scan s3://my-archive/photos s3://my-results/survey --device cuda --wait-for-gpus 1800
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # the head only plans and writes tables
      template:
        spec:
          serviceAccountName: cracksys
          securityContext:
            runAsNonRoot: true
          containers:
            - name: head
              image: registry.example.com/cracksys:0.2.0
              resources:
                requests: { cpu: "4", memory: 16Gi }
                limits: { cpu: "4", memory: 16Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: cracksys
            securityContext:
              runAsNonRoot: true
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: worker
                image: registry.example.com/cracksys:0.2.0
                resources:
                  requests: { cpu: "7", memory: 26Gi, nvidia.com/gpu: "1" }
                  limits: { cpu: "7", memory: 26Gi, nvidia.com/gpu: "1" }
