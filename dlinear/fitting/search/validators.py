"""Which validator serves a design, by the form of its Hessian."""

from dlinear.fitting.design import Design
from dlinear.fitting.likelihood import Response
from dlinear.fitting.search.along_paths import PathValidator
from dlinear.fitting.search.by_elimination import EliminationValidator
from dlinear.fitting.search.from_grams import GramValidator
from dlinear.fitting.search.from_passes import PassValidator
from dlinear.fitting.search.search import Validator
from dlinear.solvers.objective import Baseline


def likelihood_validator(design: Design, response: Response) -> Validator:
    return (PassValidator if design.is_dense else PathValidator)(design, response)


def least_squares_validator(design: Design, baseline: Baseline) -> Validator:
    if design.is_dense:
        return GramValidator(design)
    if design.gram.products.by_level:
        return EliminationValidator(design)
    return PathValidator(design, Response(baseline))
