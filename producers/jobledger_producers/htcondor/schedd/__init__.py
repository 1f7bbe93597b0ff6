"""Events from a schedd's job_queue.log, without ever asking the schedd."""
