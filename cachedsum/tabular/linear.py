"""Linear models with a ridge penalty and the loss of the label's kind: logistic, multinomial or median regression."""

from collections.abc import Iterator

import numpy as np

from cachedsum.data.label_kinds import LabelKind

PENALTIES = (3_000.0, 1_000.0, 300.0, 100.0, 30.0, 10.0, 3.0)
"""On half the weights' squared length, against the loss summed over the rows. Strongest first."""

_ITERATIONS = 100


def ridge(
    table: np.ndarray, targets: np.ndarray, kind: LabelKind, penalty: float, start: np.ndarray | None = None
) -> np.ndarray:
    """[1 + columns, outputs]: the intercept, then the weights. Columns should be standardised.

    PyTorch's L-BFGS takes the network's own loss for every kind of label. docs/development.md compares scikit-learn's.
    """
    import torch  # here, since applying a fitted model needs none

    rows, truth = torch.from_numpy(table), torch.tensor(targets)
    fitted = torch.zeros(1 + table.shape[1], kind.outputs) if start is None else torch.tensor(start)

    def objective() -> "torch.Tensor":
        fitted.grad = None
        outputs = torch.addmm(fitted[0], rows, fitted[1:]).squeeze(1)
        value = (kind.loss(outputs, truth) + penalty / 2 * fitted[1:].square().sum()) / len(rows)
        value.backward()
        return value.detach()

    options = {"max_iter": _ITERATIONS, "history_size": 10, "tolerance_grad": 1e-4, "tolerance_change": 1e-7}
    solver = torch.optim.LBFGS([fitted.requires_grad_()], line_search_fn="strong_wolfe", **options)  # type: ignore[arg-type]
    solver.step(objective)
    return fitted.detach().numpy()


def ridge_path(table: np.ndarray, targets: np.ndarray, kind: LabelKind) -> Iterator[np.ndarray]:
    """For each of the `PENALTIES`. Each fit starts from the one before."""
    fitted = None
    for penalty in PENALTIES:
        yield (fitted := ridge(table, targets, kind, penalty, fitted))


def outputs_of(fitted: np.ndarray, table: np.ndarray) -> np.ndarray:
    """[rows, outputs]"""
    return fitted[0] + table.astype(np.float64) @ fitted[1:]


def mean_loss(kind: LabelKind, outputs: np.ndarray, targets: np.ndarray) -> float:
    import torch

    truth = torch.tensor(targets)
    return kind.loss(torch.tensor(outputs, dtype=torch.float32).squeeze(1), truth).item() / len(targets)
