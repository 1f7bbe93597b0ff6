"""`jobledger report`: a report on standard output."""

import logging
import sys

from jobledger_consumers.reports import formats
from jobledger_consumers.reports.report import Report


def print_report(report: Report, layout: str) -> None:
    match layout:
        case "table":
            sys.stdout.writelines(f"{line}\n" for line in formats.table_lines(report))
        case "json":
            formats.write_json(report, sys.stdout.buffer)
        case "html":
            from jobledger_consumers.reports.page import page_of

            sys.stdout.buffer.write(page_of(report).encode())
        case _:
            formats.write_csv(report, sys.stdout.buffer)
            # A spreadsheet has no place for them.
            for warning in report.warnings:
                logging.getLogger(__name__).warning("%s", warning)
