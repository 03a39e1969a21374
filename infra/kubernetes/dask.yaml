# For the Dask operator. Flows reach it at tcp://etch-scheduler:8786.
# The secret `etch` holds the AWS_* variables. Replace the image names with those in your registry.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: etch
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: etch:cpu
          args: [dask, scheduler, --no-dashboard]
          ports: [{ name: tcp-comm, containerPort: 8786, protocol: TCP }]
          readinessProbe: { tcpSocket: { port: tcp-comm } }
    service:
      type: ClusterIP
      selector: { dask.org/cluster-name: etch, dask.org/component: scheduler }
      ports: [{ name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }]
  worker:
    replicas: 8
    spec:
      containers:
        - name: worker
          image: etch:cpu
          # Under the pod's limit, so that Dask restarts a worker before Kubernetes kills the pod.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads=1, --memory-limit=3GiB, --resources=CPU=1]
          envFrom: [{ secretRef: { name: etch } }]
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
---
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: etch-gpu
spec:
  cluster: etch
  worker:
    replicas: 1
    spec:
      containers:
        - name: worker
          image: etch:cuda
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads=1, --memory-limit=0, --resources=GPU=1]
          envFrom: [{ secretRef: { name: etch } }]
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { nvidia.com/gpu: "1" }
