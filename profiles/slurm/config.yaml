# snakemake --profile profiles/slurm --configfile presets/paper.yaml

# Your site. Edit this block only, and remove the # from the lines that you need.
default-resources:
  site_max_minutes: 1440 # the longest run time that a job may ask for
  # site_max_mem_mb: 64000 # the most memory that a job may ask for
  # slurm_partition: cpu
  # site_gpu_partition: gpu # for GPU jobs, if it differs
  # site_gpu_type: a100
  # slurm_account: my-project
  # qos: normal

executor: slurm
jobs: 64
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60
show-failed-logs: true
slurm-requeue: true # a preempted job goes back in the queue, and resumes from its checkpoint
slurm-status-command: squeue # sacct hangs on a cluster without accounting
