"""The billing rules: what a job's ad says about the job and its runs.

The modules at this level each read one subject from an ad:

- `identity`: the job's id. `describe`: who is charged for it.
- `resources`: cores, GPUs, memory and hosts.
- `outcomes`: how a run and a job ended. `holds`: its holds. `failures`: why it was held or removed.
- `routing`, `condor_c`: jobs whose work another job does.
- `dags`, `rescues`: DAGMan jobs and their nodes.

`runs/` and `lifecycle/` follow a job from one `observation` of its ad to the next. Start at `lifecycle/advance.py`.
"""
