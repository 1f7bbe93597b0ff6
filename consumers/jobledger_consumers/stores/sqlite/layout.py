"""Defines the schema of a new database of records, and the migrations that bring an older one up to it."""

from jobledger_consumers.stores.sqlite.tables import TABLES, column_of
from jobledger_runtime.storage.sqlite import Layout

# A query uses an index on an expression, or a partial one, only if it has the very same words.
DAY = 'substr("timestamp", 1, 10)'
SUBMITTED = "coalesce(submit_time, '')"
ON_SEVERAL_HOSTS = "instr(hosts, ',') > 0"
# Each day's runs are kept in this order, so that totals by these fields need no sorting, which is most of their cost.
ORDER_IN_A_DAY = (
    *("group", "owner", "user", "scheduler", "project", "vo", "accounting_user", "account", "queue", "tariff"),
    *("waste", "memory_suggested_bytes"),
)
_FOR_REPORTS = (
    # It covers all that statements and the usual reports read, so that they need not fetch the rows.
    f"""CREATE INDEX runs_by_day ON runs (
        {DAY}, {", ".join(map(column_of, ORDER_IN_A_DAY))}, "timestamp", chargeable, ended, release_time, core_seconds,
        gpu_seconds, cost, cpu_seconds, wall_seconds, hs23_seconds, memory_gib_seconds, run_count, first,
        saved_core_seconds, host, share_count, start_time, labels, cpu_efficiency, memory_efficiency,
        memory_requested_bytes, memory_peak_bytes, queue_wait_seconds
    )""",
    'CREATE INDEX runs_by_time ON runs ("timestamp", start_time, scheduler, owner, user, "group")',
    'CREATE INDEX runs_without_cost ON runs ("timestamp") WHERE cost IS NULL',
    """CREATE INDEX jobs_that_failed ON jobs (
        "timestamp", chargeable, failure_class, wasted_core_seconds, owner, user, "group"
    ) WHERE failure_class IS NOT NULL""",
)
_RUNS_WITH_SHARES = 'CREATE INDEX runs_with_shares ON runs ("timestamp") WHERE share_count IS NOT NULL'
_BILLING = "CREATE TABLE billing (id TEXT PRIMARY KEY, body TEXT NOT NULL)"
_FOR_LISTS = (
    # It covers every filter, so that a search for a rare job fetches no row in vain.
    f"""CREATE INDEX jobs_by_submission ON jobs (
        {SUBMITTED}, id, "timestamp", state, outcome, failure_class, hold_class, owner, user, "group", scheduler, name,
        flags, labels
    )""",
    f'CREATE INDEX jobs_by_owner ON jobs (owner, {SUBMITTED}, id, "timestamp", state, outcome, failure_class)',
    'CREATE INDEX jobs_in_queue ON jobs ("timestamp") WHERE outcome IS NULL',
    "CREATE INDEX runs_by_host ON runs (host, job)",
    f"CREATE INDEX runs_on_several_hosts ON runs (job, hosts) WHERE {ON_SEVERAL_HOSTS}",
)
_READINGS = """CREATE TABLE readings (
    id TEXT, "timestamp" TEXT, pool TEXT, start_time TEXT, interval_seconds INTEGER, cores INTEGER, used_cores INTEGER,
    gpus INTEGER, used_gpus INTEGER, memory_bytes INTEGER, used_memory_bytes INTEGER, drained_cores INTEGER,
    backfill_cores INTEGER, idle_jobs INTEGER, wanted_cores INTEGER, PRIMARY KEY (id)
)"""
_READINGS_BY_TIME = "CREATE INDEX readings_by_time ON readings (start_time)"
# For each format, the statements that make it from the one before.
_MIGRATIONS: dict[int, tuple[str, ...]] = {
    2: (
        "ALTER TABLE runs ADD COLUMN saved_core_seconds REAL",
        "ALTER TABLE runs ADD COLUMN shares TEXT",
        "ALTER TABLE runs ADD COLUMN share_count INTEGER",
        "ALTER TABLE runs ADD COLUMN release_time TEXT",
        "ALTER TABLE runs ADD COLUMN last_seen_time TEXT",
        "ALTER TABLE runs ADD COLUMN followed INTEGER",
        "ALTER TABLE runs ADD COLUMN rates_saved_core_seconds REAL",
        "ALTER TABLE schedulers ADD COLUMN vouched_time TEXT",
        "ALTER TABLE schedulers ADD COLUMN oldest_start_time TEXT",
        _RUNS_WITH_SHARES,
    ),
    3: (
        "ALTER TABLE runs ADD COLUMN memory_gib_seconds REAL",
        "ALTER TABLE runs ADD COLUMN gpu_type TEXT",
        "ALTER TABLE runs ADD COLUMN tariff TEXT",
        "ALTER TABLE runs ADD COLUMN rates_memory_gib_seconds REAL",
        _BILLING,
    ),
    4: (
        *("DROP INDEX runs_by_time", "DROP INDEX jobs_that_failed"),
        *(*_FOR_REPORTS, *_FOR_LISTS, _READINGS, _READINGS_BY_TIME),
    ),
}
FORMAT_VERSION = max(_MIGRATIONS, default=1)
_SCHEMA = (
    *(table.create for table in TABLES.values()),
    "CREATE INDEX runs_by_job ON runs (job)",
    *_FOR_REPORTS,
    _RUNS_WITH_SHARES,
    'CREATE INDEX runs_under_way ON runs ("timestamp") WHERE ended IS NULL',
    """CREATE INDEX runs_with_flags ON runs ("timestamp") WHERE flags != '[]'""",
    "CREATE INDEX runs_that_waited ON runs (start_time) WHERE queue_wait_seconds IS NOT NULL",
    """CREATE INDEX jobs_with_holds ON jobs ("timestamp") WHERE hold_classes != '[]'""",
    "CREATE INDEX jobs_by_number ON jobs (job_id)",
    "CREATE INDEX jobs_by_array ON jobs (array_id) WHERE array_id IS NOT NULL",
    "CREATE INDEX jobs_by_dag ON jobs (dag_parent) WHERE dag_parent IS NOT NULL",
    "CREATE INDEX jobs_that_are_dags ON jobs (dag_cluster_id) WHERE dag_cluster_id IS NOT NULL",
    *_FOR_LISTS,
    _READINGS_BY_TIME,
    """CREATE VIEW dags AS SELECT
        id, scheduler, job_id, dag_cluster_id AS cluster_id, dag_file AS file, owner, "group", name, labels, state,
        dag_result AS result, dag_nodes_total AS nodes_total, dag_nodes_done AS nodes_done,
        dag_nodes_failed AS nodes_failed, exit_code, submit_time, start_time, end_time, dag_node AS node,
        dag_parent AS parent, dag_root AS root, dag_rescue_of AS rescue_of
    FROM jobs WHERE dag_cluster_id IS NOT NULL""",
    "CREATE TABLE fold_states (id TEXT PRIMARY KEY, revision INTEGER NOT NULL, state TEXT NOT NULL)",
    "CREATE TABLE checkpoints (source TEXT PRIMARY KEY, checkpoint BLOB NOT NULL)",
    _BILLING,
)
LEDGER = Layout(
    noun="database",
    application_id=b"jobl",
    version=FORMAT_VERSION,
    statements=_SCHEMA,
    if_missing="Name yours with --db, or make one with `jobledger ingest`.",
    if_foreign="Give --db a jobledger database, or a new name.",
    migrations=_MIGRATIONS,
)
