# DASK_CONFIG=infra/slurm/cpu.yaml etch preprocess ... --cluster dask_jobqueue.SLURMCluster --workers 64
# PREFECT_API_URL must name a server that the nodes reach.
jobqueue:
  slurm:
    name: etch-cpu
    queue: cpu
    # One single-threaded worker for each core.
    cores: 8
    processes: 8
    memory: 24GiB
    walltime: "04:00:00"
    worker-extra-args: [--no-dashboard, --resources, CPU=1]
    scheduler-options: { dashboard_address: "127.0.0.1:0" }
