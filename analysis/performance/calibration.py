"""Whether predictions mean what they say: regressions of the label on the prediction, and recalibration."""

import numpy as np
import pandas as pd
from scipy import special

from .estimates import Estimate, Sample

_SMALLEST_RISK = 1e-12
_CURVE_POINTS = 60
_CASES_FOR_A_BEND = 40
_ROUNDED_TIP = 0.1


def log_odds(risk: np.ndarray) -> np.ndarray:
    return special.logit(risk.clip(_SMALLEST_RISK, 1 - _SMALLEST_RISK))


def _regress(label: np.ndarray, inputs: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logistic for a binary label, else least squares. Gives the weights, and [weights, rows] influence values."""
    from scipy import optimize  # here, as it is slow to import, and every trial imports this package

    is_binary = label.dtype == bool

    def equations(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual, curvature = at(weights)
        return -inputs @ residual / len(label), curvature / len(label)

    def at(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fitted = offset + weights @ inputs
        fitted = special.expit(fitted) if is_binary else fitted
        return label - fitted, (inputs * (fitted * (1 - fitted)) if is_binary else inputs) @ inputs.T

    solution = optimize.root(equations, np.zeros(len(inputs)), jac=True, method="lm", options={"maxiter": 100})
    residual, curvature = at(solution.x)
    is_separated = is_binary and abs(residual).max() < 1e-3
    if not solution.success or is_separated or not np.linalg.cond(curvature) < 1e10:
        return np.full(len(inputs), np.nan), np.zeros(inputs.shape)
    return solution.x, np.linalg.inv(curvature) @ (inputs * residual)


def _linear_predictor(sample: Sample, prediction: np.ndarray) -> np.ndarray:
    return log_odds(prediction) if sample.label.dtype == bool else prediction


def slope_and_intercept(sample: Sample, prediction: np.ndarray) -> dict[str, Estimate]:
    """Ideally 1 and 0. The intercept is fitted with the slope held at 1: it is calibration in the large."""
    if not sample.limiting:
        return {"calibration_slope": Estimate(), "calibration_intercept": Estimate()}
    predictor, ones = _linear_predictor(sample, prediction), np.ones(len(prediction))
    spread = predictor.std() or 1
    weights, influence = _regress(sample.label, np.array([ones, (predictor - predictor.mean()) / spread]), predictor)
    intercept, of_intercept = _regress(sample.label, ones[None], predictor)
    return {
        "calibration_slope": sample.estimate(1 + weights[1] / spread, influence[1] / spread),
        "calibration_intercept": sample.estimate(intercept[0], of_intercept[0]),
    }


def smooth_curve(sample: Sample, prediction: np.ndarray) -> pd.DataFrame:
    """The observed against the predicted, by a natural cubic spline with 3 or 4 knots, without the extreme 1%."""
    from scipy.interpolate import CubicSpline

    predictor = _linear_predictor(sample, prediction)
    shares = [0.05, 0.35, 0.65, 0.95] if sample.limiting >= 2 * _CASES_FOR_A_BEND else [0.1, 0.5, 0.9]
    if len(knots := np.unique(np.quantile(predictor, shares))) < 2:
        return pd.DataFrame()
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(values: np.ndarray) -> np.ndarray:
        inside = values.clip(knots[0], knots[-1])
        return (spline(inside) + (values - inside)[:, None] * spline(inside, 1)).T

    weights, influence = _regress(sample.label, basis(predictor), predictor)
    by_subject, left_out = np.array([sample.summed(row) for row in influence]), max(0.01, 5 / len(predictor))
    grid = np.linspace(np.quantile(predictor, left_out), np.quantile(predictor, 1 - left_out), _CURVE_POINTS)
    error = np.sqrt(np.einsum("ip,ij,jp->p", basis(grid), by_subject @ by_subject.T, basis(grid)))
    fitted, half = grid + weights @ basis(grid), special.stdtrit(sample.limiting - 1, 0.975) * error
    curve = pd.DataFrame({"predicted": grid, "estimate": fitted, "ci_low": fitted - half, "ci_high": fitted + half})
    return (curve.apply(special.expit) if sample.label.dtype == bool else curve).dropna()


def recalibration(outputs: np.ndarray, targets: np.ndarray) -> tuple[float, list[float]]:
    """One slope, and an intercept per output, that make [rows, outputs] of a model fit new data.

    Targets are booleans, the numbers of classes, or numbers in the outputs' units, whose median is then aimed at.
    """
    from scipy import optimize

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        changed = weights[0] * outputs + weights[1:]
        if targets.dtype == bool:
            loss = np.logaddexp(0, np.where(targets, -changed[:, 0], changed[:, 0]))
            slopes = special.expit(changed) - targets[:, None]
        elif outputs.shape[1] > 1:
            is_true, logarithms = targets[:, None] == np.arange(outputs.shape[1]), special.log_softmax(changed, axis=1)
            loss, slopes = -logarithms[is_true], np.exp(logarithms) - is_true
        else:
            loss = np.hypot(changed[:, 0] - targets, _ROUNDED_TIP)
            slopes = (changed - targets[:, None]) / loss[:, None]
        return loss.mean(), np.append((slopes * outputs).sum(axis=1).mean(), slopes.mean(axis=0))

    start = np.append(1, np.zeros(outputs.shape[1]))
    weights = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-12).x
    return float(weights[0]), weights[1:].round(4).tolist()
