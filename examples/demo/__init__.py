"""What `make demo` runs: `pool` invents a month of jobs, and `queue_log` and `samples` tell it as a real pool would."""
