"""Parses a ClassAd expression in the old syntax into a tree."""

import re
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from jobledger_producers.htcondor.classads.literals import NOT_A_LITERAL, parse_scalar

LONGEST_EXPRESSION = 8000
MAX_TOKENS = 500
# Far within Python's own limit, so that a result does not depend on who asks.
MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""
    "(?>\\"(?!\Z)|[^"])*+"?
    | \.?[0-9][0-9A-Za-z_.]*+(?:(?<=[eE])[-+][0-9]++)?
    | [A-Za-z_][0-9A-Za-z_]*+
    | =[?!]= | >>> | << | >> | [<>=!]= | && | \|\| | \?: | [^ \t]
    """,
    re.VERBOSE,
)
_NAME = re.compile(r"[a-z_][0-9a-z_]*")
_NUMBER = re.compile(r"(?:0|[1-9][0-9]*+|(?=\.))(?:\.[0-9]++)?(?:e[-+]?[0-9]++)?")
_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== != =?= =!= is isnt", "< <= > >=", "<< >> >>>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols.split()}


class RefusedError(Exception):
    """The expression is too costly, or we cannot be sure to give the result that HTCondor would."""


class Special(Enum):
    """Names the two values of ClassAds that have no type."""

    UNDEFINED = "undefined"
    ERROR = "error"


_WORDS = {"true": True, "false": False, "undefined": Special.UNDEFINED, "error": Special.ERROR}


class Tree(NamedTuple):
    """Holds an operator or a function with its operands. A "literal" has its value, and a "reference" its key."""

    kind: str
    operands: tuple[Any, ...]


def parse(text: str) -> tuple[Tree, int]:
    """The tree, and the number of its tokens. Raises RefusedError if it is too long, too deep or not valid."""
    if len(text) > LONGEST_EXPRESSION or (parsed := _parse(text)) is None:
        raise RefusedError
    return parsed


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[Tree, int] | None:
    tokens = _TOKEN.findall(text)
    try:
        return (_Parser(tokens).whole(), len(tokens)) if len(tokens) <= MAX_TOKENS else None
    except RefusedError:
        return None


class _Parser:
    """Parses the tokens of one expression by recursive descent."""

    def __init__(self, tokens: list[str]) -> None:
        # The next one last. The empty one stands for the end.
        self._tokens = ["", *[token if token[0] == '"' else token.lower() for token in reversed(tokens)]]

    def whole(self) -> Tree:
        tree = self._conditional(0)
        self._expect("")
        return tree

    def _conditional(self, depth: int) -> Tree:
        condition = self._binary(1, depth)
        if not self._takes("?"):
            return condition
        if_true = self._conditional(depth + 1)
        self._expect(":")
        return Tree("ifthenelse()", (condition, if_true, self._conditional(depth + 1)))

    def _binary(self, loosest: int, depth: int) -> Tree:
        tree = self._unary(depth)
        while (level := _PRECEDENCE.get(self._tokens[-1], 0)) >= loosest:
            tree = Tree(self._tokens.pop(), (tree, self._binary(level + 1, depth + 1)))
        return tree

    def _unary(self, depth: int) -> Tree:
        if self._tokens[-1] in ("-", "+", "!", "~") and depth <= MAX_DEPTH:
            return Tree(f"unary {self._tokens.pop()}", (self._unary(depth + 1),))
        return self._postfix(depth)

    def _postfix(self, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise RefusedError
        # Brackets and calls take the parser several frames deeper.
        tree = self._primary(depth + 2)
        while self._tokens[-1] in ("[", ".", "?:"):
            if self._takes("["):
                tree = Tree("[]", (tree, self._conditional(depth + 2)))
                self._expect("]")
            elif self._takes("."):
                tree = Tree("[]", (tree, Tree("literal", (self._name().encode(),))))
            else:
                self._expect("?:")
                tree = Tree("?:", (tree, self._postfix(depth + 1)))
        return tree

    def _primary(self, depth: int) -> Tree:
        token = self._tokens[-1]
        if self._takes("("):
            tree = self._conditional(depth)
            self._expect(")")
            return tree
        if self._takes("{"):
            return Tree("{}", self._listed("}", depth))
        if token in _WORDS:
            return Tree("literal", (_WORDS[self._tokens.pop()],))
        if token.startswith('"') or (token and _NUMBER.fullmatch(token)):
            if (value := parse_scalar(self._tokens.pop())) is NOT_A_LITERAL:
                raise RefusedError
            return Tree("literal", (value.encode() if isinstance(value, str) else value,))
        name = self._name()
        if self._takes("("):
            return Tree(f"{name}()", self._listed(")", depth))
        return Tree("reference", (self._name() if name in ("my", "self") and self._takes(".") else name,))

    def _listed(self, closer: str, depth: int) -> tuple[Tree, ...]:
        members: list[Tree] = []
        while not self._takes(closer):
            if members:
                self._expect(",")
            members.append(self._conditional(depth))
        return tuple(members)

    def _name(self) -> str:
        if not _NAME.fullmatch(self._tokens[-1]):
            raise RefusedError
        return self._tokens.pop()

    def _takes(self, token: str) -> bool:
        if is_next := self._tokens[-1] == token:
            self._tokens.pop()
        return is_next

    def _expect(self, token: str) -> None:
        if not self._takes(token):
            raise RefusedError
