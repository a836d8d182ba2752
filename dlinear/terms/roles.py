"""The parts of a formula that give a feature a role: random effects, and monotone terms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from dlinear.expressions.parsing import function_of
from dlinear.expressions.syntax import Node, Syntax, unquoted
from dlinear.expressions.tree import Call, columns_of
from dlinear.terms.terms import Feature, Role
from dlinear.terms.variables import Categorical, Variable

MONOTONE: dict[str, Role] = {"increasing": "increasing", "decreasing": "decreasing"}
ON_ITS_OWN = "A random effect or a monotone term can only be added, on its own."

# Gives the variables' names in each feature of a part. The flag makes every column a category.
ReadFeatures: TypeAlias = Callable[[Node, bool], list[tuple[str, ...]]]


def has_role(node: Node) -> bool:
    return node.data == "random_effects" or function_of(node) in MONOTONE


def columns_with_roles(root: Node) -> Iterator[str]:
    """The groups of random effects and the columns of monotone terms, which a dot leaves out."""
    for node in filter(has_role, root.iter_subtrees()):
        for part in node.children[-1:]:
            for column in part.find_data("column") if isinstance(part, Node) else ():
                name = str(column.children[0])
                yield unquoted(name) if name.startswith("`") else name


@dataclass(frozen=True)
class RoleReader:
    """variables: by name, those of the formula, to which `read` adds."""

    syntax: Syntax
    read: ReadFeatures
    variables: Mapping[str, Variable]

    def random_effects(self, node: Node) -> list[Feature]:
        left, *bars, right = node.children
        slopes = self._slopes(left)
        if len(slopes) > 1 and len(bars) == 1:
            independent = f"({self.syntax.written(left)} || {self.syntax.written(right)})"
            message = "Correlated random effects are not supported. For independent ones, write "
            raise self.syntax.error(node, f"{message}{independent}.")
        features = []
        for group in self.read(right, True):
            categories = [v for name in group if isinstance(v := self.variables[name], Categorical)]
            if len(categories) < len(group):
                raise self.syntax.error(right, "A random effect's groups must be categories.")
            name = ":".join(each.label or each.name for each in categories)
            for slope in slopes:
                label = f"({f'0 + {slope[0]}' if slope else '1'} | {name})"
                features.append(Feature((*slope, *group), role="random", label=label))
        return features

    def monotone(self, node: Node, argument: Node) -> Feature:
        function, ((name,), *others) = function_of(node), self.read(argument, False)
        if others or not self.variables[name].is_ordered:
            message = f"{function}() takes a number, an s(), a cut() or a qcut()."
            raise self.syntax.error(argument, message)
        return Feature((name,), role=MONOTONE[function], label=self.syntax.written(node))

    def check(self, node: Node, own: Feature, features: Sequence[Feature]) -> None:
        """Another feature could undo a monotone one, or leave a random one nothing to explain."""
        for other in (each for each in features if each is not own):
            is_same = set(own.variables) == set(other.variables)
            if is_same or (own.direction and self._can_undo(other, own.variables[0])):
                message = f"{own.name} cannot go with {other.name}. Leave one of them out."
                raise self.syntax.error(node, message)

    def _can_undo(self, other: Feature, monotone: str) -> bool:
        """A test for a special value, such as isnull(x) or x == 0, may stand beside it."""
        if other.role == "random":  # its effects average zero
            return monotone in other.variables
        columns = set(columns_of([self.variables[monotone].expression]))
        expressions = (self.variables[name].expression for name in other.variables)
        return monotone in other.variables or any(
            set(columns_of([each])) == columns
            and not (isinstance(each, Call) and each.function in ("isnull", "==", "in"))
            for each in expressions
        )

    def _slopes(self, node: Node) -> list[tuple[str, ...]]:
        """The variable of each effect, or none for the intercept."""
        has_intercept, is_added, slopes = True, True, []
        for part in node.children if node.data == "features" else [node]:
            if isinstance(part, str):
                is_added = part == "+"
            elif part.data == "number" and part.children[0] in ("0", "1"):
                has_intercept = (part.children[0] == "1") == is_added
            else:
                for name, *others in self.read(part, False):
                    if others or not (is_added and self.variables[name].is_plain):
                        message = "A random slope must be one number. For a category f, write "
                        raise self.syntax.error(part, f"{message}(1 | g:f).")
                    slopes.append((name,))
        if not (has_intercept or slopes):
            raise self.syntax.error(node, "This random effect has neither 1 nor a slope.")
        return [()] * has_intercept + list(dict.fromkeys(slopes))
