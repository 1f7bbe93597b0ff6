"""A story as lines of text. Users' words are still raw in them."""

from collections.abc import Iterator
from datetime import datetime

from jobledger_consumers.amounts import counted, duration, moment, size
from jobledger_consumers.show.chart import charts
from jobledger_consumers.show.dag_text import dag_lines, exit_in_words
from jobledger_consumers.show.story import HoldSpan, Story, is_dag
from jobledger_schemas.records import JobRecord, Metrics, RunRecord
from jobledger_schemas.terms import Outcome, RunEnding, Series, State

_RUNS_TOLD = 50
_ENDINGS = {
    RunEnding.UNKNOWN: "ended unseen",
    RunEnding.EXITED: "exited",
    RunEnding.SIGNALLED: "died of a signal",
    RunEnding.HELD: "stopped by a hold",
    RunEnding.KILLED: "killed by a limit",
    RunEnding.NOT_STARTED: "never started its program",
}

# A line's time, its place among those of the same second, and its words.
_Happening = tuple[datetime | None, int, str]


def story_lines(story: Story, *, blocks: bool) -> Iterator[str]:
    """`blocks` says whether the terminal can show block characters."""
    job = story.job
    yield headline(job)
    yield from _table(_facts(job))
    yield from ("", "What happened (UTC)")
    yield from (f"  {moment(time) if time else 'time unknown':<19}  {words}" for time, _, words in _happenings(story))
    if story.dag:
        yield from dag_lines(job, story.dag)
    else:
        yield from ("", "Usage", *_table(_usage(job)))
    yield from charts(story, blocks=blocks)


def headline(job: JobRecord) -> str:
    return f"{'DAG' if is_dag(job) else 'Job'} {job.job_id} of {job.owner or 'an unknown owner'}: {_standing(job)}"


def _standing(job: JobRecord) -> str:
    if job.state is State.HELD:
        return f"held{f': {job.hold_reason}' if job.hold_reason else ''}"
    if job.state is not State.FINISHED:
        return job.state
    if job.outcome is Outcome.UNKNOWN:
        return "gone from the queue; how it ended is unknown"
    why = job.end_reason or exit_in_words(job.exit_code, job.exit_signal)
    return f"{(job.dag and job.dag.result) or job.outcome}{f' ({why})' if why else ''}"


def _table(rows: dict[str, object]) -> Iterator[str]:
    shown = {name: value for name, value in rows.items() if value}
    width = max(map(len, shown), default=0)
    return (f"  {name:<{width}}  {value}" for name, value in shown.items())


def _facts(job: JobRecord) -> dict[str, object]:
    dag = job.dag
    return {
        "Id": job.id,
        "Name": job.name,
        "DAG file": dag and dag.file,
        "Continues": dag and dag.rescue_of,
        "Node": dag and dag.node and f"{dag.node} of {dag.parent or 'an unknown DAG'}",
        "Routed from": job.routed_from,
        "Failure class": job.failure_class,
        "Group": job.group,
        "Project": job.project,
        "Labels": ", ".join(f"{name} = {value}" for name, value in job.labels.items()),
        "Flags": ", ".join(job.flags),
    }


def _happenings(story: Story) -> list[_Happening]:
    job, runs = story.job, story.runs[-_RUNS_TOLD:]
    middle = [each for run in runs for each in _of_run(run)] + [each for hold in story.holds for each in _of_hold(hold)]
    left_out = [
        (None, 0, f"{counted(count, f'earlier {noun}')} not shown")
        for noun, count in (("run", len(story.runs) - len(runs)), ("hold", job.hold_count - len(story.holds)))
        if count > 0
    ]
    # The sort is stable, so a run that ends in the second of its start is still told in order.
    middle.sort(key=lambda each: (each[0].timestamp() if each[0] else 0, each[1]))
    end = [(job.end_time, 0, _standing(job))] if job.state is State.FINISHED else []
    return [(job.submit_time, 0, "submitted"), *left_out, *middle, *end]


def _of_run(run: RunRecord) -> Iterator[_Happening]:
    spent = {"after {}": run.wall_seconds, "with {} of CPU": run.cpu_seconds}
    usage = " ".join(words.format(duration(seconds)) for words, seconds in spent.items() if seconds is not None)
    if run.reconstructed:
        yield run.start_time, 0, f"{counted(run.run_count, 'run')} that nobody observed, ending {usage or 'unseen'}"
        return
    more = f" and {counted(len(run.hosts) - 1, 'more host')}" if len(run.hosts) > 1 else ""
    yield run.start_time, 3, f"run {run.number} started" + (f" on {run.host}{more}" if run.host else "")
    if run.ended:
        how = ", ".join(
            filter(None, (_ENDINGS.get(run.ended, run.ended), exit_in_words(run.exit_code, run.exit_signal)))
        )
        is_instant = (run.end_time or run.start_time) == run.start_time
        yield (
            run.end_time or run.start_time,
            3 if is_instant else 1,
            f"run {run.number} {how}{', ' if usage else ''}{usage}",
        )


def _of_hold(hold: HoldSpan) -> Iterator[_Happening]:
    code = "" if hold.code is None else f" (code {hold.code}{f'.{hold.subcode}' if hold.subcode else ''})"
    yield hold.start_time, 2, f"held{code}{f': {hold.reason}' if hold.reason else ''}"
    if hold.release_time:
        yield hold.release_time, 2, "released"


def _usage(job: JobRecord) -> dict[str, object]:
    devices = [counted(count, noun) for count, noun in ((job.cores, "core"), (job.gpus, "GPU")) if count]
    rows: dict[str, object] = {"Asked for" if not job.run_count else "Given": " and ".join(devices)}
    if job.wall_seconds is not None and job.run_count:
        rows["Wall time"] = f"{duration(job.wall_seconds)} in {counted(job.run_count, 'run')}"
    if job.cpu_seconds is not None and job.run_count:
        share = f", {job.cpu_seconds / job.core_seconds:.0%} of what its cores could do" if job.core_seconds else ""
        rows["CPU"] = duration(job.cpu_seconds) + share
    rows["Memory"] = _memory(job)
    rows["Waited"] = job.queue_wait_seconds and f"{duration(job.queue_wait_seconds)} for its first start"
    rows["Wasted"] = job.wasted_core_seconds and f"{job.wasted_core_seconds / 3600:,.3f} core hours"
    rows["Charged"] = job.core_seconds and f"{job.core_seconds / 3600:,.3f} core hours" + (
        f", {job.gpu_seconds / 3600:,.3f} GPU hours" if job.gpu_seconds else ""
    )
    if not (job.chargeable or is_dag(job)):
        rows["Charged"] = "nothing: a routed copy, or a job on another schedd, does its work"
    return rows | (_sampled(job.metrics) if job.metrics else {})


def _memory(job: JobRecord) -> str:
    sampled = job.metrics and job.metrics.series.get(Series.MEMORY_PEAK_BYTES)
    peak, asked = job.memory_peak_bytes or (sampled.peak if sampled else None), job.memory_requested_bytes
    if peak and asked:
        return f"{size(peak)} at its peak, {peak / asked:.0%} of the {size(asked)} requested"
    return f"{size(peak)} at its peak" if peak else f"{size(asked)} requested" if asked else ""


def _sampled(metrics: Metrics) -> dict[str, object]:
    share = "" if metrics.sampled_fraction is None else f", {metrics.sampled_fraction:.0%} of its wall time"
    rows: dict[str, object] = {
        "Sampled": f"{counted(metrics.samples, 'time')} over {duration(metrics.sampled_seconds)}{share}"
    }
    for name, series in metrics.scripts.items():
        rows[f"Script {name}"] = f"last {series.last:g}, mean {series.mean:g}, peak {series.peak:g}"
    return rows | {f"Script problem ({name})": why for name, why in metrics.script_problems.items()}
