"""Most reports of usage are passed over, since their figures are read when the run ends."""

from tests.support.queue_logs import QueueLog


def test_each_run_gets_its_last_report_and_none_of_an_earlier_runs(tmp_path):
    log = QueueLog(tmp_path)
    job = log.submit(1)
    for start, reports in ((10, (100, 300)), (200, ()), (400, (50, 70))):
        log.start(job, start)
        for kibibytes in reports:
            log.use_cpu(job, 5)
            log.set(job, ResidentSetSize=kibibytes, RemoteUserCpu=log.get(job, "RemoteUserCpu"))
        log.evict(job, start + 100)
    _, runs = log.only_job()
    figures = [(run["cpu_seconds"], run["memory_peak_bytes"]) for run in runs]
    assert figures == [(10, 300 * 1024), (0, None), (10, 70 * 1024)]
