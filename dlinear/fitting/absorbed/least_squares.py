"""Linear regression with absorbed effects: one pass, and one more for robust errors."""

from dataclasses import replace

from dlinear.fitting.absorbed.errors import Errors
from dlinear.fitting.absorbed.panel import Panel
from dlinear.fitting.absorbed.within import Within
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import Options
from dlinear.stats.arrays import Floats, ratio
from dlinear.stats.families import Gaussian


class AbsorbedLeastSquares(Problem[Options]):
    def fit(self, start: Floats | None = None) -> Estimates:
        panel = Panel.of(self.design, drops_all_zero=False)
        within = Within.of(panel)
        solution, cov_type = within.solution, self.options.errors.replace("auto", "classical")
        errors = Errors(within, solution, Gaussian(), cov_type, {})

        residual, total, freedom = within.residual_sum, within.squares[-1], errors.df_resid
        variance, unexplained = float(ratio(residual, freedom)), float(ratio(residual, total))
        statistics = {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * float(ratio(panel.n_rows - 1, freedom)),
            "within_r_squared": float(ratio(within.explained_sum, within.explained_sum + residual)),
            "residual_se": variance**0.5,
            "df_resid": freedom,
        }
        gram = panel.sums.gram
        scale = float(gram.mean[-1]), float(max(total - residual, 0.0) / gram.weight) ** 0.5
        estimates = within.estimates(solution, errors.uncertainty(variance, residual), statistics)
        return replace(estimates, scale=scale)
