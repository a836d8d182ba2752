"""Which features the keys of `penalty_factor` mean."""

from collections.abc import Mapping

from dlinear.errors import OptionError
from dlinear.expressions.syntax import suggestion
from dlinear.expressions.tree import columns_of
from dlinear.sources.schema import listing
from dlinear.terms.terms import Feature, Terms


def factors_by_feature(given: Mapping[str, float], terms: Terms) -> dict[str, float]:
    """For the features that have one. A feature's own name comes before its column's."""
    factors = {}
    for feature in terms.features if given else ():
        for name in filter(given.__contains__, reversed(_names_of(feature, terms))):
            factors[feature.name] = given[name]
    return factors


def check_factor_names(given: Mapping[str, float], terms: Terms) -> None:
    """`terms` do not have the indicators of missing values yet."""
    features = terms.features if given else ()
    known = dict.fromkeys(name for each in features for name in _names_of(each, terms))
    for name in given:
        if name not in known and name.removeprefix("isnull(").removesuffix(")") not in known:
            near = suggestion(name, known)
            advice = near if near.endswith("?") else f"There are {listing(known)}."
            raise OptionError(f"`penalty_factor` has {name!r}, which is not a feature. {advice}")


def _names_of(feature: Feature, terms: Terms) -> list[str]:
    """Its own, and then that of its raw column if it has only one."""
    columns = columns_of(terms.named[name].expression for name in feature.variables)
    return [feature.name, *columns] if len(columns) == 1 else [feature.name]
