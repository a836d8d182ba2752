"""The grammar of formulas and expressions, and messages that point at a place in one."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import TypeAlias

from lark import Lark, Token, Tree, UnexpectedInput

from dlinear.errors import OptionError
from dlinear.expressions import unsupported

MAX_LENGTH = 100_000
MAX_DEPTH = 50
_SHOWN_EITHER_SIDE = 40
_KEYWORDS = ("and", "or", "not", "in", "true", "false")
_OTHER_HINT = "Check the operators, and put a name that holds spaces or signs in backticks."

_GRAMMAR = r"""
formula: [disjunction] "~" features (BAR features)* instruments?
?features: ADD? crossing (ADD crossing)*
?crossing: nesting (MULTIPLY nesting)*
?nesting: interaction ("%in%" interaction)*
?interaction: order (":" order)*
?order: variable (_POWER variable)*
?variable: column | call | NUMBER -> number | DOT -> others | "(" features ")" -> bracketed
         | random_effects | varying_slopes
         | "(" features instruments ")" -> bracketed | "[" features instruments "]" -> bracketed
random_effects: "(" features BAR BAR? features ")"

// These are parsed only to be refused by name.
instruments: "~" features
varying_slopes: column "[" (disjunction | list) ("," (disjunction | list))* "]"
range: disjunction ":" disjunction

expression: disjunction
?disjunction: conjunction ("or" conjunction)*
?conjunction: negation ("and" negation)*
?negation: comparison | "not" negation -> negated
?comparison: sum (COMPARE sum)* | sum "in" (list | call) -> among
           | sum "not" "in" (list | call) -> not_among
?sum: product (ADD product)*
?product: signed (MULTIPLY signed)*
?signed: power | ADD signed
?power: atom (_POWER signed)?
?atom: column | call | NUMBER -> number | TEXT -> text | "(" disjunction ")" -> bracketed
     | ("True" | "true" | "TRUE") -> true | ("False" | "false" | "FALSE") -> false

column: NAME | QUOTED_NAME
call: NAME "(" (argument ("," argument)*)? ")"
?argument: value | NAME "=" value -> keyword
?value: disjunction | list | range
list: "[" (disjunction ("," disjunction)* ","?)? "]"

NAME: /[^\W\d][\w.]*(?:::[\w.]+)?/
QUOTED_NAME: /`(?:[^`]|``)*`/
TEXT: /'(?:[^']|'')*'|"(?:[^"]|"")*"/
NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
COMPARE: /[=!<>]=|[<>]/
ADD: "+" | "-"
MULTIPLY: /\*(?!\*)|\//
_POWER: "**" | "^"
BAR: "|"
DOT: "."
%ignore /\s+/
"""


Node: TypeAlias = Tree


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", start=["formula", "expression"], propagate_positions=True)


class Syntax:
    """A parsed text.

    parameter: the name of the parameter that held it, for messages.
    start: the rule of the grammar that it follows, "formula" or "expression".
    """

    def __init__(self, text: str, parameter: str, start: str) -> None:
        self._text, self._parameter = text, parameter
        if len(text) > MAX_LENGTH:
            raise OptionError(
                f"`{parameter}` has {len(text):,} characters; the limit is {MAX_LENGTH:,}."
            )
        if start == "formula" and "~" not in text:
            raise self.error(0, "It has no ~. Write it as 'y ~ a + b', or as '~ a + b'.")
        try:
            self.root: Node = _parser().parse(text, start)
        except UnexpectedInput as error:
            raise self._unexpected(error) from None
        level = [self.root]
        for _ in range(MAX_DEPTH):
            level = [child for node in level for child in node.children if isinstance(child, Tree)]
        if level:
            raise self.too_deep(level[0])
        for node in self.root.iter_subtrees_topdown() if start == "formula" else ():
            if node.data in unsupported.RULES:
                raise self.error(node, unsupported.RULES[node.data])

    def written(self, node: Node) -> str:
        return self._text[node.meta.start_pos : node.meta.end_pos]

    def error(
        self, place: Node | Token | int, message: str, kind: type[ValueError] = OptionError
    ) -> ValueError:
        if not isinstance(place, int):
            place = place.meta.start_pos if isinstance(place, Tree) else place.start_pos or 0
        start = max(place - _SHOWN_EITHER_SIDE, 0)
        near = self._text[start : place + _SHOWN_EITHER_SIDE]
        shown = "".join(char if char.isprintable() else " " for char in near)
        return kind(
            f"`{self._parameter}` has a mistake at character {place + 1}. {message}\n"
            f"  {shown}\n  {' ' * (place - start)}^"
        )

    def too_deep(self, place: Node | Token) -> ValueError:
        return self.error(place, f"It is nested more than {MAX_DEPTH} deep, which is the limit.")

    def _unexpected(self, error: UnexpectedInput) -> ValueError:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            return self.error(len(self._text), "It ends too soon. Finish it, or close a bracket.")
        place = error.pos_in_stream or 0
        found = self._text[place] if token is None else str(token)
        hint = unsupported.SIGNS.get(found.lower()) or unsupported.SIGNS.get(found[0], _OTHER_HINT)
        return self.error(place, f"{found!r:.40} cannot come here. {hint}")


def suggestion(name: str, known: Iterable[str]) -> str:
    folded = {each.casefold(): each for each in known}
    near = get_close_matches(name.casefold(), folded, n=1)
    return f"Did you mean {folded[near[0]]!r}?" if near else f"There are {', '.join(known)}."


def quoted_name(name: str) -> str:
    """A column's name as a formula must write it: in backticks, unless it is a plain word."""
    is_plain = re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in _KEYWORDS
    return name if is_plain else f"`{name.replace('`', '``')}`"


def unquoted(token: str) -> str:
    """Inside quotes or backticks, the mark itself is written twice."""
    return token[1:-1].replace(2 * token[0], token[0])
