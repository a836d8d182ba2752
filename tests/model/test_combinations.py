import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.model.combinations import variances


def test_rows_of_the_design_give_the_prediction_and_its_variance():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(1, 9, 90), "g": list("abc") * 30, "y": rng.random(90)})
    model = dl.LinearRegression(formula="y ~ log(x) * g").fit(table).model_
    a, b = np.log([2.0, 5.0])
    rows = np.array([[1, a, 0, 0, 0, 0], [1, b, 0, 1, 0, b]])
    new = pd.DataFrame({"x": [2.0, 5.0], "g": ["a", "c"]})
    wanted = smf.ols("y ~ np.log(x) * g", table).fit().get_prediction(new)
    assert_allclose(rows @ model.coefficients[:, 0], wanted.predicted_mean)
    assert_allclose(variances(model, rows), wanted.var_pred_mean)
