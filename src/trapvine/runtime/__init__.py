"""How a job runs. Nothing here changes a result, so editing it reruns nothing."""
