"""Stores pyfixest's answers on the seeded panels. It is too slow to start in every test run.

With the `bench` extra: python -m tests.fitting.panels.store_pyfixest
"""

import json
from pathlib import Path

import pyfixest

from tests.fitting.panels.reference import random_panel

CASES = [
    ("y ~ x1 + x2", {"cluster": ["worker", "firm"]}, "w"),
    ("y ~ x1 + x2 | worker + firm + year", {}, None),
    ("y ~ x1 + x2 | worker + firm", {"cov_type": "HC1"}, "w"),
    ("y ~ x1 + x2 | worker + firm + year", {"cluster": ["firm"]}, None),
    ("y ~ x1 + x2 | worker + firm", {"cluster": ["region"]}, "w"),
    ("y ~ x1 + x2 | worker + firm + year", {"cluster": ["worker", "firm"]}, None),
    ("y ~ x1 + x2 | firm + region:g", {"cluster": ["region"]}, None),
    ("y ~ x1 + x2 | worker + firm:year", {"cluster": ["worker"]}, None),
    ("n ~ x1 + x2 | worker + firm + year", {"cluster": ["firm"]}, None),
    ("n ~ x1 + x2 | firm + year", {"cluster": ["worker", "region"]}, "w"),
]


def answer(seed, formula, errors, weight):
    vcov = errors.get("cov_type", "iid")
    if "cluster" in errors:
        vcov = {"CRV1": "+".join(errors["cluster"])}
    fit, options = pyfixest.feols, {"vcov": vcov, "weights": weight, "fixef_tol": 1e-12}
    if formula.startswith("n"):
        fit, options = pyfixest.fepois, options | {"iwls_tol": 1e-14, "iwls_maxiter": 100}
    found = fit(formula.replace(":", "^"), random_panel(seed), **options)
    table = [each.tolist() for each in (found.coef(), found.se(), found.pvalue())]
    case = {"seed": seed, "formula": formula, "errors": errors, "weight": weight}
    return case | {"n_rows": len(found.resid()), "table": table}


if __name__ == "__main__":
    assert pyfixest.__version__.startswith("0.60.")
    lines = [json.dumps(answer(seed, *case)) for seed, case in enumerate(CASES)]
    path = Path(__file__).parents[2] / "fixtures" / "pyfixest-0.60.json"
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
