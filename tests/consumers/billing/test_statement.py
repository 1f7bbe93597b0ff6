"""A statement's arithmetic, and its table, JSON and CSV."""

import csv
import io
import os
from decimal import ROUND_HALF_UP, Decimal, localcontext
from math import fsum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobledger_consumers.billing.months import Cause
from jobledger_consumers.billing.statement import amount_of, group_statements, statement_of
from jobledger_consumers.billing.statement_files import file_stem, write_private
from jobledger_consumers.billing.statement_formats import csv_rows, group_csv_rows, html_page, json_object, table_lines
from jobledger_consumers.ledger.tariff import tariff_of
from jobledger_consumers.maintenance.export import write_csv_rows
from jobledger_runtime.errors import JobledgerError
from tests.consumers.billing.made_up import HOUR, LINES, adjustment, billed, line

_PRICES = st.sampled_from([0, 0.015, 0.05, 1.2, 12, 1e-7, 0.1 + 0.2, 9.9e11])
_SECONDS = st.one_of(st.integers(0, 5000), st.floats(0, 1e11))
_USAGE = st.builds(
    line,
    st.sampled_from([None, "a", "A", "a.b", "a.b.c", "a-b", "x.y"]),
    st.sampled_from([None, "alice", "bob", "carol"]),
    st.fixed_dictionaries({"core_hour": _PRICES, "hs23_hour": _PRICES}).map(tariff_of),
    core_seconds=_SECONDS,
    hs23_seconds=_SECONDS.map(lambda seconds: seconds * 9.7),
)
_CREDIT = st.builds(line, st.sampled_from(["a", "x.y"]), core_seconds=_SECONDS.map(lambda seconds: -seconds))
_LINES = st.lists(st.one_of(_USAGE, st.builds(adjustment, _USAGE | _CREDIT, st.sampled_from(Cause))), max_size=12)
_BY = st.sampled_from([["group"], ["owner"], ["owner", "group"], ["project"]])


def sheet(headings, rows):
    write_csv_rows(headings, rows, output := io.BytesIO())
    return list(csv.DictReader(io.StringIO(output.getvalue().decode())))


def table(*lines, by=("group",), groups=(), **month):
    return list(table_lines(statement_of(billed(*lines, **month), by, groups)))


def words(lines):
    return [" ".join(each.split()) for each in lines]


@given(_LINES, _BY)
def test_a_calculator_agrees_with_every_printed_number(lines, by):
    statement = statement_of(billed(*lines), by)
    rows = sheet(*csv_rows(statement))
    with localcontext(prec=100):
        for row in (row for row in rows if row["unit_price"]):
            product = Decimal(row["quantity"]) * Decimal(row["unit_price"])
            assert product.quantize(Decimal("0.01"), ROUND_HALF_UP) == Decimal(row["amount"])
            assert Decimal(row["quantity"]) != 0
    assert sum(Decimal(row["amount"] or 0) for row in rows) == statement.total
    assert statement.total == statement_of(billed(*lines), ["group"]).total
    cost = fsum(each.figures["cost"] for each in lines)
    assert float(statement.total) == pytest.approx(cost, abs=0.01 * len(lines), rel=1e-9)
    total = json_object(statement)["total"]
    assert total["cost"] == pytest.approx(cost)
    assert sum(Decimal(item["amount"]) for item in total["items"]) == Decimal(total["amount"])


@given(_LINES)
def test_a_groups_files_have_what_the_sites_statement_has_for_it_and_its_subgroups(lines):
    site = statement_of(billed(*lines), ["group"])
    billed_once = 0
    for part in group_statements(billed(*lines), ["owner"]):
        own = [
            amount_of(entries)
            for (group,), entries in site.payers.items()
            if group == part.group or (group or "").startswith(f"{part.group}.")
        ]
        in_sheet = sum(Decimal(row["amount"] or 0) for row in sheet(*group_csv_rows(part)))
        assert part.by_group.total == part.by_user.total == in_sheet == sum(own)
        billed_once += 0 if "." in (part.group or "") else in_sheet
    assert billed_once == site.total


@given(_LINES, _BY, st.randoms())
def test_the_order_of_the_lines_does_not_matter(lines, by, random):
    one, other = (statement_of(billed(*each), by) for each in (lines, random.sample(lines, len(lines))))
    assert list(table_lines(one)) == list(table_lines(other))
    assert (repr(json_object(one)), sheet(*csv_rows(one))) == (repr(json_object(other)), sheet(*csv_rows(other)))


@pytest.mark.parametrize(
    ("seconds", "price", "printed"),
    [
        (19, 0.05, "0.0053 0.05 0.00"),
        (19, 12, "0.0053 12.00 0.06"),
        (4_444_444, 12, "1234.5678 12.00 14814.81"),
        (1200, 0.015, "0.34 0.015 0.01"),
        (-1200, 0.015, "-0.34 0.015 -0.01"),
        (-19, 0.05, "-0.0053 0.05 0.00"),
        (HOUR, 1e-7, "1.00 0.0000001 0.00"),
    ],
)
def test_hours_have_the_decimals_that_the_amount_needs(seconds, price, printed):
    statement = statement_of(billed(line("a", tariff=f"core_hour={price}", core_seconds=seconds)), ["group"])
    (item,) = json_object(statement)["rows"][0]["items"]
    assert f"{item['quantity']} {item['unit_price']} {item['amount']}" == printed


def test_the_table():
    """Sites have filed this text, and a closed month's statement must stay the same."""
    assert "\n".join(table(*LINES, problems=["ap1 was silent."])).replace("\N{MULTIPLICATION SIGN}", "x") == TABLE


def test_a_statement_by_owner_has_the_same_total_with_a_line_for_rounding():
    lines = [line("a", owner, core_seconds=280) for owner in ("alice", "bob", "carol")]
    assert words(table(*lines, by=["owner"]))[-3::2] == ["Rounding 0.01", "Total 0.01"]


def test_a_site_without_prices_gets_hours():
    lines = [line(group, tariff=None, core_seconds=5400, hs23_seconds=54_000) for group in "ab"]
    shown = words(table(*lines, currency=None))
    assert shown[4] == "group item quantity"
    assert shown[-2:] == ["Total Core hours 3.00", "Total HS23 hours 30.00"]
    found = json_object(statement_of(billed(*lines), ["group"]))
    assert (found["rows"][0]["cost"], found["rows"][0]["amount"], found["total"]["amount"]) == (None, None, None)


def test_json():
    found = json_object(statement_of(billed(*LINES), ["group"], ["physics", "chemistry"]))
    heading = [found[name] for name in ("month", "closed_time", "timezone", "currency", "draft")]
    assert heading == ["2026-10", "2026-11-02T08:00:00Z", "Europe/Berlin", "EUR", False]
    (row,) = found["rows"]
    assert (row["group"], row["job_count"], row["core_seconds"], row["cpu_seconds"]) == ("physics", 12, 4_444_544, None)
    assert (row["cost"], row["amount"]) == (pytest.approx(76.729778), "76.73")
    assert [(each["month"], each["cause"], each["cpu_seconds"], each["amount"]) for each in found["adjustments"]] == [
        ("2026-09", "corrected_usage", 50, "0.00"),
        ("2026-09", "policy_change", 0, "-0.10"),
    ]
    assert (found["total"]["cost"], found["total"]["amount"]) == (pytest.approx(76.629778), "76.63")


@pytest.mark.parametrize("lines", [LINES, ()])
def test_every_format_marks_a_draft_and_has_the_problems(lines):
    draft = statement_of(billed(*lines, closed_time=None, problems=["ap1 was silent."]), ["group"])
    for text in ("\n".join(table_lines(draft)), html_page(draft), *map(str, sheet(*csv_rows(draft)))):
        assert "DRAFT" in text
        assert "ap1 was silent." in text
    found = json_object(draft)
    assert (found["draft"], found["closed_time"], found["warnings"]) == (True, None, ["ap1 was silent."])
    closed = statement_of(billed(*lines), ["group"])
    assert "DRAFT" not in f"{list(table_lines(closed))}{html_page(closed)}{csv_rows(closed)}"


def test_users_text_stays_text_and_credits_stay_numbers():
    credit = adjustment(line("=cmd|\x1b[2J", core_seconds=-HOUR))
    (row,) = sheet(*csv_rows(statement_of(billed(credit), ["group"])))
    assert (row["group"], row["quantity"], row["amount"]) == (r"'=cmd|\x1b[2J", "-1.00", "-0.05")
    assert "\x1b" not in "".join(table(credit, groups=["=cmd|\x1b[2J"], problems=["\x1b"], currency="\x1b"))


def test_a_parent_has_files_even_if_only_subgroups_ran_and_each_says_so():
    month = billed(line("a.b.c", core_seconds=HOUR), line("ab", core_seconds=HOUR), line(None, core_seconds=HOUR))
    notes = {part.group: sheet(*group_csv_rows(part))[0]["notes"] for part in group_statements(month, ["owner"])}
    assert list(notes) == ["a", "a.b", "a.b.c", "ab", None]
    assert notes["a"].startswith("This includes the subgroups of a.")
    assert notes["a.b.c"] == "All of this is included in the statement of a. Do not bill both."
    assert notes["ab"] == notes[None] == ""
    assert [part.group for part in group_statements(month, ["owner"], ["a.b.*"])] == ["a.b", "a.b.c"]


def test_a_group_sees_no_problem_that_names_a_group_or_user():
    problems = ["ap1 was silent.", "biology has unpriced runs.", "So has dave.", "And so has physics.cms."]
    month = billed(*LINES, problems=problems)
    seen = {part.group: part.by_group.billed.problems for part in group_statements(month, ["owner"])}
    assert "chemistry" not in seen, "a change of CPU time alone is worth no page"
    silence, withheld = seen["physics"]
    assert (silence, "left out here" in withheld) == ("ap1 was silent.", True)
    assert seen["physics"] == seen["physics.cms"] == statement_of(month, ["owner"], ["physics.*"]).billed.problems
    assert seen["biology"] == seen["physics"]
    assert statement_of(month, ["owner"]).billed.problems == problems


def test_file_names_are_safe_and_differ_in_more_than_case():
    groups = [
        None,
        "no-group",
        "cms",
        "CMS",
        "Cms",
        "../x",
        ".._x",
        "..",
        "a/b",
        "a\\b",
        "é",
        "e\u0301",
        "\0",
        "\ud800",
    ]
    groups += ["x" * 1000, "x" * 1001, "cms\n", file_stem("2026-10", "CMS").lower().removeprefix("2026-10-")]
    stems = [file_stem("2026-10", group) for group in groups]
    assert len({stem.lower() for stem in stems}) == len(groups)
    assert all(stem.isascii() and stem.isprintable() and len(stem) < 100 and "/" not in stem for stem in stems)
    assert stems[:3] == ["2026-10_no-group", "2026-10-no-group", "2026-10-cms"]


def test_a_file_is_private_and_a_full_disk_leaves_the_old_one(tmp_path, monkeypatch):
    write_private(path := tmp_path / "bills" / "a.csv", b"old")
    assert [each.stat().st_mode & 0o777 for each in (path.parent, path)] == [0o700, 0o600]

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(JobledgerError, match=r"Cannot write .*a\.csv: No space"):
        write_private(path, b"new")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


TABLE = """\
Statement for 2026-10
2026-10-01 to 2026-10-31, Europe/Berlin time
Closed on 2026-11-02 at 08:00 UTC

group        item                                 quantity x  unit price =  amount (EUR)
-----------  ---------------------------------  ------------  ------------  ------------
biology      Core hours, no unit price              2.50
             Cost with no unit price on record                                      4.70
             Subtotal                                                               4.70
physics      Core hours                         1,234.60   x      0.05   =         61.73
             GPU hours                             12.50   x      1.20   =         15.00
             Adjustment for 2026-09: a change of prices or rules
               Core hours                         -10.00   x      0.05   =         -0.50
               Core hours                          10.00   x      0.04   =          0.40
             Subtotal                                                              76.63
physics.cms  Core hours                             2.00   x      0.04   =          0.08
             Memory GiB hours                       8.00   x      0.0025 =          0.02
             Adjustment for 2026-08: usage that arrived late
               Core hours                          20.00   x      0.05   =          1.00
             Subtotal                                                               1.10
(none)       Core hours                             0.0053 x      0.00   =          0.00
-----------  ---------------------------------  ------------  ------------  ------------
Total                                                                              82.43

Warning: ap1 was silent."""
