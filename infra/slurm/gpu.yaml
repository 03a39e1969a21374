# DASK_CONFIG=infra/slurm/gpu.yaml etch train ... --cluster dask_jobqueue.SLURMCluster --device cuda
# PREFECT_API_URL must name a server that the nodes reach.
jobqueue:
  slurm:
    name: etch-gpu
    queue: gpu
    cores: 1
    processes: 1
    job-cpu: 8
    memory: 32GiB
    # A training that outlasts this resumes from its checkpoint when it is run again.
    walltime: "24:00:00"
    job-extra-directives: ["--gres=gpu:1"]
    worker-extra-args: [--no-dashboard, --resources, GPU=1]
    scheduler-options: { dashboard_address: "127.0.0.1:0" }
