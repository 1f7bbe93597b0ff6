"""This module defines the dashboards and saved searches. Run `make generated` after a change."""

from jobledger_consumers.kibana.panels import Chart, Dashboard, DataView, Query, SavedSearch
from jobledger_consumers.kibana.visualizations import ChartType, latest, measure, over_time, percentiles, quarters, top

NUMBERS, TABLE, COLUMNS, LINES = ChartType.NUMBERS, ChartType.TABLE, ChartType.COLUMNS, ChartType.LINES

# DAGMan jobs and the sources of routed jobs only stand for others, so they are neither counted nor charged.
JOBS = Query(DataView.JOBS, "chargeable:true")
RUNS = Query(DataView.RUNS, "chargeable:true")
QUEUE = JOBS._replace(ignores_time_range=True).where("NOT state:finished")
RUNNING = QUEUE.where("state:running")
FINISHED = JOBS.where("state:finished")
UNSUCCESSFUL = FINISHED.where("NOT outcome:succeeded")
WASTED = RUNS.where("waste:*")
# A run whose CPU time is unknown must not count as an idle one.
MEASURED = RUNS.where("cpu_efficiency:*")
# A run that was cut short may not have reached its peak of memory.
ENDED = RUNS.where("ended:*")
FAILED_FAST = WASTED.where("(waste:failed OR ended:(lost OR not_started)) AND wall_seconds:<300 AND host:*")
OVERSIZED = ENDED.where("memory_efficiency:<0.25")
HEARTBEATS = Query(DataView.SCHEDULERS)
SAMPLES = Query(DataView.SAMPLES)
READINGS = Query(DataView.READINGS)
DAGS = Query(DataView.JOBS, "dag.cluster_id:*")
NODES = JOBS.where("dag.root:*")

JOB_COUNT = measure("Jobs")
RUN_COUNT = measure("Runs", "sum", "run_count")
CORE_HOURS = measure("Core hours", "sum", "core_hours")
CPU_HOURS = measure("CPU hours", "sum", "cpu_hours")
WASTED_HOURS = measure("Wasted core hours", "sum", "wasted_core_hours")
GPU_HOURS = measure("GPU hours", "sum", "gpu_hours")
HS23_HOURS = measure("HS23 hours", "sum", "hs23_hours")
USAGE = [CORE_HOURS, CPU_HOURS, GPU_HOURS, HS23_HOURS, measure("Cost", "sum", "cost"), RUN_COUNT]
DAG_USAGE = [CORE_HOURS, CPU_HOURS, WASTED_HOURS, JOB_COUNT]
IN_USE = [measure("Cores", "sum", "cores"), measure("GPUs", "sum", "gpus")]
FULLNESS = [
    measure("Cores", "avg", "cores"),
    measure("Mean used", "avg", "used_cores"),
    measure("Peak used", "max", "used_cores"),
]
WANTED = [measure("Mean wanted", "avg", "wanted_cores"), measure("Peak wanted", "max", "wanted_cores")]
WAITS = [
    JOB_COUNT,
    percentiles("minutes waited", "queue_wait_minutes", 50, 95),
    measure("Mean minutes", "avg", "queue_wait_minutes"),
    measure("Most minutes", "max", "queue_wait_minutes"),
]
MEMORY = [
    measure("Mean request", "avg", "memory_requested_bytes"),
    measure("Highest peak", "max", "memory_peak_bytes"),
    measure("Enough for these", "max", "memory_suggested_bytes"),
]
RUNS_AND_OWNERS = [measure("Runs"), measure("Owners hit", "cardinality", "owner")]
LAST_HEARTBEAT = measure("Last heartbeat", "max", "@timestamp")
TRANSFERS = [measure("Read", "max", "values.read_bytes"), measure("Written", "max", "values.written_bytes")]

TIME = over_time()
# Whatever the search bar holds, a line is never a blend of several jobs.
ONE_JOB_BY_MINUTE = [latest("Job", "job"), over_time("1m")]
# A line for each pool, as a mean over several would be that of none.
POOL_BY_TIME = [top("Pool", "pool", size=100, missing=None), TIME]
OWNER, GROUP, HOST = top("Owner", "owner"), top("Group", "group"), top("Host", "host")
SOURCE_OLDEST_FIRST = [top("Scheduler", "scheduler", size=100, order="asc"), top("Source", "source")]
SCHEDULER = top("Scheduler", "scheduler", size=100)
CAUSE = top("Cause", "waste")
FAILURE_CLASS = top("Class", "failure_class")
EXIT_CODE = top("Exit code", "exit_code", missing=None)
CPU_USED = quarters("CPU used", "cpu_efficiency")
MEMORY_USED = quarters("Requested memory used", "memory_efficiency")
DAG_RESULT = top("Result", "dag.result", missing="unfinished")
# DAGMan gives its own batch name to the nodes at every level.
DAG_WITH_NAME = [top("DAG", "dag.root"), top("Name", "name")]

_WHOLE_RUNS = (
    "A run counts wholly at its end, and has no hours before then. `jobledger report` splits runs at the edges of a "
    "period and counts running ones, so use that for bills."
)
_COUNTED_ONCE = "DAGMan jobs and the sources of routed jobs are left out."
EVER = "now-50y"
# What the search bar holds to show one job or one DAG, given its id.
ABOUT_JOB = 'id:"{0}" OR job:"{0}"'
ABOUT_DAG = 'id:"{0}" OR dag.root:"{0}"'

OVERVIEW = Dashboard(
    "Pool overview",
    f"Heartbeats, and the panels that say *now*, ignore the time range. {_WHOLE_RUNS} {_COUNTED_ONCE}",
    [
        Chart("Jobs now", NUMBERS, QUEUE, [JOB_COUNT], [top("State", "state", missing=None)]),
        Chart("In use now", NUMBERS, RUNNING, IN_USE),
        Chart("Totals of the period", NUMBERS, RUNS, [CORE_HOURS, WASTED_HOURS, RUN_COUNT], is_wide=True),
        Chart("How full the pool was", LINES, READINGS, FULLNESS, POOL_BY_TIME),
        Chart("Cores wanted by idle jobs", LINES, READINGS.where("wanted_cores:*"), WANTED, POOL_BY_TIME),
        Chart("Last heartbeats, the oldest first", TABLE, HEARTBEATS, [LAST_HEARTBEAT], SOURCE_OLDEST_FIRST),
        Chart("Queues now", TABLE, QUEUE, [JOB_COUNT], [SCHEDULER, top("State", "state")]),
        Chart("Finished jobs by outcome", COLUMNS, FINISHED, [JOB_COUNT], [TIME, top("Outcome", "outcome")]),
        Chart("Core hours by scheduler", COLUMNS, RUNS, [CORE_HOURS], [TIME, top("Scheduler", "scheduler", size=10)]),
        Chart("Wait until the first start", TABLE, JOBS.where("queue_wait_seconds:*"), WAITS, [GROUP], is_wide=True),
        Chart("In use now by group", TABLE, RUNNING, IN_USE, [GROUP]),
        Chart("Flagged jobs", TABLE, JOBS.where("flags:*"), [JOB_COUNT], [top("Flag", "flags")]),
        SavedSearch("Gaps in the record", Query(DataView.GAPS), "scheduler cause start_time missed_events"),
    ],
    since="now-7d",
)

USAGE_BY_GROUP = Dashboard(
    "Usage by group",
    f"{_WHOLE_RUNS} Kibana shows 0 for HS23 hours and cost where there is no score or price. {_COUNTED_ONCE}",
    [
        Chart("Usage in all", NUMBERS, RUNS, USAGE, is_wide=True),
        Chart("Core hours by group", COLUMNS, RUNS, [CORE_HOURS], [TIME, top("Group", "group", size=10)], is_wide=True),
        Chart("Groups", TABLE, RUNS, USAGE, [GROUP]),
        Chart("Owners", TABLE, RUNS, USAGE, [OWNER]),
        Chart("Projects", TABLE, RUNS, USAGE, [top("Project", "project")]),
        Chart("VOs", TABLE, RUNS, USAGE, [top("VO", "vo")]),
    ],
)

WASTE = Dashboard(
    "Waste and efficiency",
    "A group's CPU efficiency is its CPU hours over its core hours, never the mean of its jobs' efficiencies; "
    "`jobledger report efficiency` prints that ratio. Memory is of runs that have ended. "
    f"{_WHOLE_RUNS} {_COUNTED_ONCE}",
    [
        Chart("Waste in all", NUMBERS, RUNS, [WASTED_HOURS, CORE_HOURS]),
        Chart("Runs with a known CPU time", NUMBERS, MEASURED, [CPU_HOURS, CORE_HOURS]),
        Chart("Waste by cause", COLUMNS, WASTED, [WASTED_HOURS], [TIME, CAUSE], is_wide=True),
        Chart("Waste by owner", TABLE, RUNS, [WASTED_HOURS, CORE_HOURS], [OWNER]),
        Chart("Waste by owner and cause", TABLE, WASTED, [WASTED_HOURS, RUN_COUNT], [OWNER, CAUSE]),
        Chart("Core hours by CPU efficiency", COLUMNS, RUNS, [CORE_HOURS], [CPU_USED]),
        Chart("CPU hours against core hours", TABLE, MEASURED, [CORE_HOURS, CPU_HOURS], [OWNER]),
        Chart("Core hours by memory efficiency", COLUMNS, ENDED, [CORE_HOURS], [MEMORY_USED]),
        Chart("Runs that used under a quarter of their memory", TABLE, OVERSIZED, [CORE_HOURS, *MEMORY], [OWNER]),
        SavedSearch(
            "Most wasteful jobs",
            JOBS.where("wasted_core_seconds:>0"),
            "id owner outcome run_count wasted_core_seconds core_seconds",
            sort=("wasted_core_seconds", "desc"),
        ),
    ],
)

FAILURES = Dashboard(
    "Failures and holds",
    "A job counts at its end, or at its latest change until then. One that was held for two reasons counts under both. "
    + _COUNTED_ONCE,
    [
        Chart("Failures over time", COLUMNS, UNSUCCESSFUL, [JOB_COUNT], [TIME, FAILURE_CLASS]),
        Chart("Exit codes", TABLE, UNSUCCESSFUL.where("exit_code:*"), [JOB_COUNT], [EXIT_CODE]),
        Chart("Failures by owner", TABLE, UNSUCCESSFUL, [JOB_COUNT, WASTED_HOURS], [OWNER]),
        Chart("Failures by owner and class", TABLE, UNSUCCESSFUL, [JOB_COUNT, WASTED_HOURS], [OWNER, FAILURE_CLASS]),
        Chart("Hosts where runs failed in under 5 minutes", TABLE, FAILED_FAST, RUNS_AND_OWNERS, [HOST]),
        Chart("Jobs that were held", TABLE, JOBS.where("hold_count:>0"), [JOB_COUNT], [top("Class", "hold_classes")]),
        SavedSearch("Jobs held now", QUEUE.where("state:held"), "id owner hold_class hold_code hold_reason"),
        SavedSearch(
            "Jobs that did not succeed", UNSUCCESSFUL, "id owner outcome failure_class exit_code exit_signal end_reason"
        ),
    ],
)


ONE_JOB = Dashboard(
    "One job",
    "Follow a job's id, here or in any list, to see that job alone. Until then the lists have the newest jobs and "
    "runs, and the charts the job that was sampled last. Samples need the agent on the worker nodes.",
    [
        SavedSearch(
            "All jobs",
            Query(DataView.JOBS),
            "id top_dag owner name state outcome core_seconds cpu_efficiency memory_efficiency queue_wait_seconds "
            "flags",
        ),
        SavedSearch(
            "All runs",
            Query(DataView.RUNS),
            "job number host start_time ended exit_code wall_seconds cpu_seconds memory_peak_bytes waste",
        ),
        Chart("CPU", LINES, SAMPLES, [measure("Cores in use", "avg", "values.cpu_cores")], ONE_JOB_BY_MINUTE),
        Chart("Memory", LINES, SAMPLES, [measure("In use", "max", "values.memory_bytes")], ONE_JOB_BY_MINUTE),
        Chart("Input and output of the run so far", LINES, SAMPLES, TRANSFERS, ONE_JOB_BY_MINUTE),
        Chart("GPU", LINES, SAMPLES, [measure("GPUs busy", "avg", "values.gpus_busy")], ONE_JOB_BY_MINUTE),
    ],
    since=EVER,
    # All jobs and runs, but only recent samples, of which a large site has billions.
    query="job_id:* OR @timestamp:>now-1d",
)

ALL_DAGS = Dashboard(
    "DAGs",
    "Follow a link in the column *DAG* to see one whole DAG with its sub-DAGs. Until then the search bar keeps "
    "to jobs that ended or changed in the last 30 days. A DAGMan job itself is never usage.",
    [
        Chart("DAGs and sub-DAGs by result", NUMBERS, DAGS, [measure("DAGs")], [DAG_RESULT]),
        Chart("Node jobs by outcome", NUMBERS, NODES, [JOB_COUNT], [top("Outcome", "outcome", missing="unfinished")]),
        SavedSearch(
            "DAGMan jobs",
            DAGS,
            "top_dag name id owner dag.file state dag.result dag.nodes_total dag.nodes_done dag.nodes_failed",
        ),
        Chart("Usage by DAG", TABLE, NODES, DAG_USAGE, DAG_WITH_NAME, is_wide=True),
        SavedSearch("Node jobs", NODES, "dag.root name dag.node id state outcome failure_class run_count core_seconds"),
    ],
    # Not in the time range, because OpenSearch Dashboards can put the stored one in the place of a link's.
    since=EVER,
    query="@timestamp:>now-30d",
)

DASHBOARDS = (OVERVIEW, USAGE_BY_GROUP, WASTE, FAILURES, ONE_JOB, ALL_DAGS)
STANDALONE_SEARCHES = (
    SavedSearch("Running jobs", JOBS.where("state:running"), "id owner group cores gpus start_time run_count flags"),
    SavedSearch(
        "Idle jobs, the oldest first",
        JOBS.where("state:idle"),
        "id owner group cores gpus memory_requested_bytes submit_time",
        sort=("submit_time", "asc"),
    ),
)

# The headings of the saved searches' columns. None names a unit, because a value shows its own.
COLUMN_LABELS = {
    "@timestamp": "Time",
    "id": "Id",
    "job": "Job",
    "name": "Name",
    "owner": "Owner",
    "group": "Group",
    "scheduler": "Scheduler",
    "host": "Host",
    "state": "State",
    "outcome": "Outcome",
    "flags": "Flags",
    "number": "Run",
    "run_count": "Runs",
    "cores": "Cores",
    "gpus": "GPUs",
    "submit_time": "Submitted",
    "start_time": "Started",
    "ended": "How it ended",
    "exit_code": "Exit code",
    "exit_signal": "Signal",
    "end_reason": "Reason",
    "failure_class": "Failure class",
    "hold_class": "Hold class",
    "hold_code": "Hold code",
    "hold_reason": "Hold reason",
    "queue_wait_seconds": "Wait",
    "wall_seconds": "Wall time",
    "cpu_seconds": "CPU time",
    "core_seconds": "Core time",
    "wasted_core_seconds": "Wasted core time",
    "waste": "Cause of waste",
    "cpu_efficiency": "CPU efficiency",
    "memory_efficiency": "Memory efficiency",
    "memory_requested_bytes": "Memory requested",
    "memory_peak_bytes": "Memory peak",
    "top_dag": "DAG",
    "dag.root": "DAG",
    "dag.node": "Node",
    "dag.file": "DAG file",
    "dag.result": "Result",
    "dag.nodes_total": "Nodes",
    "dag.nodes_done": "Nodes done",
    "dag.nodes_failed": "Nodes failed",
    "cause": "Cause",
    "missed_events": "Missed events",
}
