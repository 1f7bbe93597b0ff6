"""Our evaluator of owners' expressions, against HTCondor's own."""

import random

import classad2
import pytest

from jobledger_producers.htcondor.classads.attributes import AttributeReader
from jobledger_producers.htcondor.classads.expression_syntax import RefusedError
from jobledger_producers.htcondor.classads.expressions import evaluate
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.settings import AttributeSettings

AD = {
    "Cpus": "4",
    "Share": "0.75",
    "Queue": '"Long"',
    "Sites": '"north, South,east"',
    "Wanted": "true",
    "Twice": "Cpus * 2",
    "Steps": "{ 1,8,Twice }",
    "Holds": '[ Memory = 2; Why = "x" ]',
}
READER = AttributeReader(Redactor(AttributeSettings()))
ATTRIBUTES = {name.lower(): READER.read(f"{name} {text}".encode()) for name, text in AD.items()}
ATOMS = [
    *AD,
    *["0", "1", "2", "3", "7", "-1", "-5", "1024", "4294967297", "9223372036854775807", "0.0", "0.5", "2.5", "-1.5"],
    *["1E+20", "true", "FALSE", "undefined", "error", "Absent", "MY.Cpus", "TARGET.Cpus", "Holds.memory", "Holds.No"],
    *['""', '"long"', '"12"', '" 2.5x"', '"True"', '"a:b c"', '":"', '","', '"south"', '"é"', r'"a\"b\c"', '"a,,b"'],
]
BINARY = "|| && | ^ & == != =?= =!= is isnt < <= > >= << >> >>> + - * / % ?:"
FUNCTIONS = {
    1: "isUndefined isError isString isInteger isReal isBoolean isList int real string bool floor ceiling ceil round "
    "min max sum avg size strcat toUpper toLower split stringListSize",
    2: "pow quantize member strcat substr strcmp stricmp split stringListSize stringListMember stringListIMember",
    3: "ifThenElse strcat substr stringListMember",
}


def ours(text):
    return evaluate(READER.read(f"RequestCpus {text}".encode()), ATTRIBUTES.get)


def theirs(text):
    lines = "".join(f"{name} = {value}\n" for name, value in (AD | {"Value": text}).items())
    try:
        value = classad2.parseOne(lines, classad2.ParserType.Old).eval("Value")
    except classad2.ClassAdException:
        return None
    return value if type(value) in (str, int, float, bool) else None


def expression(chance, depth):
    def several(count):
        return [expression(chance, depth - 1) for _ in range(count)]

    shape = chance.randrange(12) if depth else 0
    if shape < 2:
        return chance.choice(ATOMS)
    if shape < 6:
        return chance.choice(["{}", "({})"]).format(f" {chance.choice(BINARY.split())} ".join(several(2)))
    if shape < 10:
        count = chance.choice([1, 1, 2, 2, 3])
        return f"{chance.choice(FUNCTIONS[count].split())}({','.join(several(count))})"
    if shape == 10:
        return "{ " + ",".join(several(chance.randrange(4))) + " }"
    return chance.choice(["- {}", "!{}", "~{}", "+{}", "{} ? {} : {}", "({})[{}]"]).format(*several(3))


@pytest.mark.parametrize("seed", range(3))
def test_what_is_not_refused_has_htcondors_value(seed):
    chance, compared = random.Random(seed), 0
    for _ in range(4000):
        inner = expression(chance, chance.randint(1, 3))
        # Undefined, an error and a list all come out as None.
        for text in (inner, f"isError({inner})", f"size({inner})"):
            try:
                value = ours(text)
            except RefusedError:
                continue
            compared += 1
            # HTCondor's bindings cannot give half a character.
            if "\ufffd" not in str(value):
                assert repr(value) == repr(theirs(text)), text
    assert compared > 11_000


@pytest.mark.parametrize(
    "text",
    [
        "ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(Cpus + 1023) / 1024)",
        "MAX({ 1024,(Cpus + 1) * 1.25 }) * 1024",
        "ifThenElse(Wanted is true, !isUndefined(TotalCpus) ? TotalCpus : Twice,Cpus)",
        "2048 * pow(2,Holds.Memory ?: 0)",
        "quantize(Cpus * 100,{ 128,1024 })",
        'strcat("group_",toLower(Queue),".",split(Sites)[1],Cpus)',
        'stringListIMember("south",Sites) ? int("12") : 1',
        'real("INF")',
        " + ".join(["Cpus"] * 90),
        "".join(f"ifThenElse(Cpus == {number},{number}," for number in range(40, 0, -1)) + "0" + ")" * 40,
    ],
    ids=lambda text: text[:30],
)
def test_what_sites_write_is_evaluated(text):
    assert ours(text) is not None
    assert repr(ours(text)) == repr(theirs(text))
