---
jobledger_central:
  hosts:
    ledger.example.org:
jobledger_schedds:
  hosts:
    ap[01:28].example.org:
    # Two schedds, which makes 30.
    ap29.example.org:
      jobledger_schedd_instances:
        main: {port: 9711}
        second:
          port: 9721
          settings:
            schedd: {queue_log: /var/lib/condor/spool.second/job_queue.log}
jobledger_pbs_servers:
  hosts:
    pbs.example.org:
jobledger_nodes:
  hosts:
    wn[001:100].example.org:
