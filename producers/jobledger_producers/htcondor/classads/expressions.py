"""Evaluates an owner's expression at a bounded cost, and to the same result every time.

This does not use HTCondor's evaluator, which some expressions crash. Cost is counted in steps, never in time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jobledger_producers.htcondor.classads.attributes import Attribute
from jobledger_producers.htcondor.classads.expression_operations import ERROR, OPERATIONS, UNDEFINED, truth
from jobledger_producers.htcondor.classads.expression_syntax import MAX_DEPTH, MAX_TOKENS, RefusedError, Tree, parse
from jobledger_producers.htcondor.classads.literals import EXPRESSION_MARK
from jobledger_producers.htcondor.classads.names import BOOKKEEPING, IDENTIFIERS, keys

Scalar = str | int | float | bool
Lookup = Callable[[str], Attribute | None]

# A step is a token, a member of a list or a few bytes of text. An expression counts each time that it is referred to.
_STEPS_PER_EXPRESSION = 10
_BYTES_PER_STEP = 8
# HTCondor writes these as plain values, or as real("NaN"), and they are read many times for each job.
PLAIN_KEYS = (BOOKKEEPING | IDENTIFIERS) - {"memoryusage"} | keys("""
    Owner User Cmd Iwd Submit_Iwd JobUniverse DAGManJobId DAGNodeName JobSuccessExitCode JobMachineAttrs Managed
    MATCH_EXP_JOB_GLIDEIN_Cpus RoutedBy RoutedFromJobId x509UserProxyVOName orig_x509UserProxyVOName AuthTokenIssuer
    orig_AuthTokenIssuer GridJobId GridResource SubmitterGlobalJobId CondorVersion ServerTime
""")
# Sites write long expressions for these.
REQUEST_KEYS = keys("RequestCpus RequestGpus RequestMemory RequestDisk")
_MAX_STEPS = dict.fromkeys(PLAIN_KEYS, 30) | dict.fromkeys(REQUEST_KEYS, MAX_TOKENS)
_MAX_STEPS_OTHERWISE = 200


class _UnknowableError(Exception):
    """An expression needs the clock or a machine's ad."""


def evaluate(attribute: Attribute, lookup: Lookup) -> Scalar | None:
    """The attribute's value, or None if that is no scalar or needs a machine or the clock.

    Raises RefusedError if it is too costly, overflows, or calls an unknown function.
    """
    if isinstance(attribute.value, list | dict):
        return None
    evaluation = _Evaluation(lookup, _MAX_STEPS.get(attribute.key, _MAX_STEPS_OTHERWISE))
    try:
        value = evaluation.of_attribute(attribute, 0)
    except _UnknowableError:
        return None
    except (TypeError, ValueError, ArithmeticError) as error:
        raise RefusedError from error
    if type(value) is bytes:
        return value.decode(errors="replace")
    return value if type(value) in (int, float, bool) else None


def is_refused(attribute: Attribute, lookup: Lookup) -> bool:
    try:
        evaluate(attribute, lookup)
    except RefusedError:
        return True
    return False


@dataclass
class _Evaluation:
    """Evaluates one attribute, and all that it refers to, within a budget of steps."""

    lookup: Lookup
    steps_left: int

    def of_attribute(self, attribute: Attribute, depth: int) -> Any:
        if attribute.too_large:
            raise RefusedError
        if attribute.expression is None:
            return self._of_stored(attribute.value)
        if isinstance(attribute.value, dict):
            self._spend(len(attribute.value))
            # From the value, which unlike the text has lost its secret members.
            return {name.lower().encode(): self._of_member(member) for name, member in attribute.value.items()}
        tree, tokens = parse(attribute.expression)
        self._spend(tokens + _STEPS_PER_EXPRESSION)
        return self._of_tree(tree, depth)

    def _of_tree(self, tree: Tree, depth: int) -> Any:
        kind, operands = tree
        if kind == "literal":
            return self._counted(operands[0])
        depth += 1
        if depth > MAX_DEPTH:
            raise RefusedError
        if kind == "reference":
            return self._of_reference(operands[0], depth)
        if kind in ("&&", "||", "?:", "ifthenelse()"):
            return self._of_choice(kind, operands, depth)
        values = [self._of_tree(operand, depth) for operand in operands]
        if operation := OPERATIONS.get(kind):
            return self._counted(operation(*values))
        raise _UnknowableError if kind == "time()" or UNDEFINED in values else RefusedError

    def _of_reference(self, key: str, depth: int) -> Any:
        if key == "currenttime":
            raise _UnknowableError
        if key in ("my", "self"):
            raise RefusedError
        referred = self.lookup(key)
        # Text that the site drops must not come out under another name.
        if referred is None or (referred.dropped and isinstance(referred.value, str | list | dict)):
            return UNDEFINED
        return self.of_attribute(referred, depth)

    def _of_choice(self, kind: str, operands: tuple[Tree, ...], depth: int) -> Any:
        """Evaluates an operator whose first operand decides whether another is evaluated."""
        if kind == "ifthenelse()":
            condition, if_true, if_false = operands
            holds = truth(self._of_tree(condition, depth))
            return self._of_tree(if_true if holds else if_false, depth) if type(holds) is bool else holds
        first = self._of_tree(operands[0], depth)
        if kind == "?:":
            return self._of_tree(operands[1], depth) if first is UNDEFINED else first
        decisive = (kind == "||", ERROR)
        if (left := truth(first)) in decisive:
            return left
        right = truth(self._of_tree(operands[1], depth))
        return right if right in decisive or left is not UNDEFINED else UNDEFINED

    def _of_member(self, member: Any) -> Any:
        if isinstance(member, list | dict) or str(member).startswith(EXPRESSION_MARK):
            raise RefusedError
        return self._of_stored(member)

    def _of_stored(self, value: Scalar | None) -> Any:
        return UNDEFINED if value is None else self._counted(value.encode() if isinstance(value, str) else value)

    def _counted(self, value: Any) -> Any:
        kind = type(value)
        if kind is bytes:
            self._spend(len(value) // _BYTES_PER_STEP)
        elif kind is list:
            self._spend(len(value))
        elif kind is int and not -(2**63) <= value < 2**63:
            raise RefusedError
        return value

    def _spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise RefusedError
