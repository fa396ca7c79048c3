"""The default head: DAE, initialised by ridge regression.

A few hundred clips cannot train a wide network, and a network's training errors do not predict its
test errors. So one regression predicts the score, and a second predicts the error of the first.
DAE corrects that mean and variance, and is trained on their out-of-fold predictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.optimize import minimize
from torch import Tensor, nn

from actsure.core.config import ScoreSettings
from actsure.core.headers import ScoreTarget
from actsure.nn.scoring_heads import DAE, DAELoss, Gaussian
from actsure.scoring.clips import Floats
from actsure.scoring.pooling import get_block_sizes
from actsure.scoring.targets import (
    TRANSFORM_PARAMETER_COUNT,
    TrainingSet,
    compute_scale,
    convert_to_scores,
    invert_transform,
    transform_targets,
)

type Indices = NDArray[np.int64]

_MAX_TUNING_CLIPS = 400
_MAX_TUNING_ITERATIONS = 25
_PRIOR_NOISE_VARIANCE = 0.3
_PRIOR_STD = 2.0  # Of each log kernel weight. It matters only with few clips.

_MEMBER_COUNT = 5
_HIDDEN_WIDTHS = (16, 16)
_DAE_INPUT_COUNT = 3  # The predictions of the two regressions, and the difficulty.
_DEFAULT_EPOCHS = 60
_DEFAULT_LEARNING_RATE = 0.01
_PENALTY = 15.0  # On DAE's weights and on its corrections to the mean, divided by the clip count.
_ERROR_RATIO_BOUNDS = 0.6, 2.0
# At this clip count the error regression is shrunk by half. With few clips it is mostly noise.
_SHRINKAGE_CLIP_COUNT = 50


@dataclass(frozen=True)
class RidgeFit:
    """A fitted regression.

    Attributes
    ----------
    fold_predictions
        Shape (fold, clip, output): every clip's prediction by the fit without that fold.
    out_of_fold
        Shape (clip, output): each clip's prediction by the fit without its fold.
    block_weights
        Shape (block,): the fraction of the kernel weight in each block.
    """

    coefficients: Floats
    intercept: Floats
    out_of_fold: Floats
    fold_predictions: Floats
    block_weights: Floats


class Ridge:
    """Ridge regression with a weight for each block of inputs, tuned by marginal likelihood.

    It is solved in the dual, because there are far fewer clips than inputs. An offset that the
    clips of a group have in common is modelled as noise, so that it is not fitted.

    Parameters
    ----------
    inputs
        Shape (clip, input), centred. Each block has a mean squared norm of 1.
    """

    def __init__(self, inputs: Floats, block_sizes: Sequence[int], groups: Indices) -> None:
        self.inputs, self.block_sizes, self.groups = inputs, block_sizes, groups
        self.block_slices = [slice(*ends) for ends in pairwise(accumulate(block_sizes, initial=0))]
        permutation = np.random.default_rng(0).permutation(len(inputs))
        self.tuning_indices = indices = np.sort(permutation[:_MAX_TUNING_CLIPS])
        blocks = [inputs[indices, columns] for columns in self.block_slices]
        has_repeated_groups = len(set(groups[indices].tolist())) < len(indices)
        group_kernel = (groups[indices, None] == groups[indices]) & has_repeated_groups
        # The last two kernels are the noise between groups and the noise between clips.
        self.kernels = np.array(
            [*(block @ block.T for block in blocks), group_kernel, np.eye(len(indices))], np.float64
        )

    def predict_leave_one_out(self, target: Floats) -> Floats:
        """Return closed-form leave-one-out predictions for the clips in ``tuning_indices``."""
        target = target[self.tuning_indices]
        weights = _tune_kernel_weights(self.kernels, target)
        precision = np.linalg.inv(np.tensordot(weights, self.kernels, 1) + 1)
        return target - precision @ target / precision.diagonal()

    def fit(self, targets: Floats, folds: Indices) -> RidgeFit:
        """Fit standardised ``targets`` (clip, output), with the same kernel weights for all."""
        mean_target = targets.mean(1)
        weights = _tune_kernel_weights(self.kernels, mean_target[self.tuning_indices])
        tunes_on_all_clips = len(self.tuning_indices) == len(targets)
        kernel = self._combine_block_kernels(weights)
        duals = self._solve_duals(kernel, weights, targets, np.arange(len(targets)))
        fold_predictions = np.zeros((folds.max() + 1, *targets.shape))
        for fold in np.unique(folds):
            indices, fold_weights = np.flatnonzero(folds != fold), weights
            if tunes_on_all_clips:  # With few clips, the tuned weights would leak the fold.
                fold_kernels = np.ascontiguousarray(self.kernels[:, indices][:, :, indices])
                fold_weights = _tune_kernel_weights(fold_kernels, mean_target[indices])
                kernel = self._combine_block_kernels(fold_weights)
            fold_duals = np.zeros_like(targets)
            fold_duals[indices] = self._solve_duals(kernel, fold_weights, targets, indices)
            fold_predictions[fold] = kernel @ fold_duals + fold_duals.sum(0)
        input_weights = np.repeat(weights[:-2], self.block_sizes).astype(np.float32)
        block_weights = weights[:-2] * self.kernels[:-2].any(axis=(1, 2))
        return RidgeFit(
            coefficients=input_weights[:, None] * (self.inputs.T @ duals.astype(np.float32)),
            intercept=duals.sum(0),
            out_of_fold=fold_predictions[folds, np.arange(len(folds))],
            fold_predictions=fold_predictions,
            block_weights=block_weights / (block_weights.sum() or 1),
        )

    def _combine_block_kernels(self, weights: Floats) -> Floats:
        if len(self.tuning_indices) == len(self.inputs):
            return np.tensordot(weights[:-2], self.kernels[:-2], 1)
        kernel = np.zeros((len(self.inputs),) * 2)
        for weight, columns in zip(weights[:-2].tolist(), self.block_slices, strict=True):
            kernel += weight * (self.inputs[:, columns] @ self.inputs[:, columns].T)
        return kernel

    def _solve_duals(
        self, kernel: Floats, weights: Floats, targets: Floats, indices: Indices
    ) -> Floats:
        groups = self.groups[indices]
        covariance = kernel[np.ix_(indices, indices)] + 1  # The constant fits the intercept.
        covariance[groups[:, None] == groups] += weights[-2] * self.kernels[-2].any()
        covariance[np.diag_indices(len(indices))] += weights[-1]
        return cho_solve(cho_factor(covariance, overwrite_a=True), targets[indices])


def _tune_kernel_weights(kernels: Floats, target: Floats) -> Floats:
    """Return the maximum a posteriori weight of each kernel. The last one is the noise."""
    flat_kernels, count = kernels.reshape(len(kernels), -1), len(kernels)
    prior = np.log(np.append(np.full(count - 1, 0.5 / count), _PRIOR_NOISE_VARIANCE))

    def compute_loss(log_weights: Floats) -> tuple[float, Floats]:
        weights, z_scores = np.exp(log_weights), (log_weights - prior) / _PRIOR_STD
        covariance = (weights @ flat_kernels).reshape(kernels.shape[1:]) + 1
        cholesky = lapack.dpotrf(covariance, lower=True)[0]
        lower_triangle = lapack.dpotri(cholesky, lower=True)[0]
        precision = lower_triangle + np.tril(lower_triangle, -1).T
        duals = precision @ target
        loss = (target @ duals + z_scores @ z_scores) / 2 + np.log(cholesky.diagonal()).sum()
        gradient = flat_kernels @ (precision - np.outer(duals, duals)).ravel()
        return float(loss), weights * gradient / 2 + z_scores / _PRIOR_STD

    bounds = [(-12.0, 4.0)] * (count - 1) + [(-7.0, 4.0)]
    options: Any = {"maxiter": _MAX_TUNING_ITERATIONS, "ftol": 1e-4}
    result = minimize(
        compute_loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return np.exp(result.x)


class RidgeDAE(nn.Module):
    """Maps pooled features and difficulties to each output's mean and standard deviation.

    Attributes
    ----------
    centre, scale
        The standardisation of the inputs, whose last entry is the difficulty.
    coefficients, intercept
        One column for each output, then one for the error ratio: the square root of the absolute
        error, relative to its mean.
    bends
        The parameters of `transform_targets`.
    error
        Each output's out-of-fold root mean square error.
    """

    centre: Tensor
    scale: Tensor
    coefficients: Tensor
    intercept: Tensor
    bends: Tensor
    error: Tensor

    def __init__(self, channel_count: int, output_count: int) -> None:
        super().__init__()
        input_count = sum(get_block_sizes(channel_count).values()) + 1
        shapes = {
            "centre": (input_count,),
            "scale": (input_count,),
            "coefficients": (input_count, output_count + 1),
            "intercept": (output_count + 1,),
            "bends": (TRANSFORM_PARAMETER_COUNT, output_count),
            "error": (output_count,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.members = nn.ModuleList(
            DAE(_DAE_INPUT_COUNT, _HIDDEN_WIDTHS) for _ in range(_MEMBER_COUNT)
        )

    def forward(self, features: Tensor, difficulties: Tensor) -> tuple[Tensor, Tensor]:
        inputs = (torch.column_stack([features, difficulties]) - self.centre) / self.scale
        regression = inputs @ self.coefficients + self.intercept
        initial, dae_inputs = self.decode_regression(regression, inputs[:, -1:])
        outputs = (_add_correction(initial, member(dae_inputs)) for member in self.members)
        average = Gaussian(*(torch.stack(parts).mean(0) for parts in zip(*outputs, strict=True)))
        return average.mean * self.error, average.deviation * self.error

    def decode_regression(self, regression: Tensor, difficulty: Tensor) -> tuple[Gaussian, Tensor]:
        """Return the distribution in units of ``error``, and DAE's inputs (clip, output, input)."""
        transformed = regression[:, :-1]
        mean = invert_transform(transformed.numpy(), self.bends.numpy())
        scaled_mean = torch.from_numpy(mean) / self.error
        error_ratio = regression[:, -1:].clamp(*_ERROR_RATIO_BOUNDS)
        log_variance = 4 * error_ratio.log().expand_as(transformed)
        dae_inputs = torch.stack([transformed, log_variance, difficulty.expand_as(transformed)], -1)
        return Gaussian(scaled_mean, log_variance), dae_inputs.clamp(-4, 4)


def _add_correction(initial: Gaussian, correction: Gaussian) -> Gaussian:
    return Gaussian(
        *(value + delta[..., 0] for value, delta in zip(initial, correction, strict=True))
    )


def fit_ridge_dae(
    training: TrainingSet, channel_count: int, target: ScoreTarget, settings: ScoreSettings
) -> tuple[RidgeDAE, ScoreTarget, tuple[Floats, Floats], dict[str, Any]]:
    """Train the default head.

    Returns
    -------
    head
    target
        ``target``, with the difficulty as a factor or as an input, whichever predicts better.
    fold_outputs
        Means and standard deviations (fold, clip, output) by the heads trained without each fold.
    config
        The resolved settings and the block weights, for ``header.training``.
    """
    block_sizes, folds = get_block_sizes(channel_count) | {"difficulty": 1}, training.folds
    inputs = np.column_stack([training.features, training.difficulties.astype(np.float32)])
    centre, scale = _standardise_blocks(inputs, list(block_sizes.values()))
    ridge = Ridge(inputs, list(block_sizes.values()), training.groups)
    if target.multiplies_by_difficulty and settings.method == "dae":
        # Diving multiplies by the difficulty; gymnastics adds it.
        candidates = target, replace(target, multiplies_by_difficulty=False)
        target = min(candidates, key=lambda candidate: _estimate_error(candidate, training, ridge))
    targets = training.compute_targets(target)
    transformed, transform_parameters = transform_targets(targets)
    score_fit = ridge.fit(transformed, folds)

    errors = invert_transform(score_fit.out_of_fold, transform_parameters) - targets
    rmse = np.sqrt(np.mean(errors**2, 0)) + 1e-4 * compute_scale(targets)
    root_errors = np.sqrt(np.abs(errors / rmse).mean(1, keepdims=True) + 1e-4)
    ratio_scale = compute_scale(root_errors) / root_errors.mean()
    error_fit = ridge.fit((root_errors / root_errors.mean() - 1) / ratio_scale, folds)
    ratio_scale *= len(targets) / (len(targets) + _SHRINKAGE_CLIP_COUNT)

    head = RidgeDAE(channel_count, target.output_count)
    buffers = {
        "centre": centre,
        "scale": scale,
        "coefficients": np.hstack([score_fit.coefficients, ratio_scale * error_fit.coefficients]),
        "intercept": np.append(score_fit.intercept, 1 + ratio_scale * error_fit.intercept),
        "bends": transform_parameters,
        "error": rmse,
    }
    for name, values in buffers.items():
        head.get_buffer(name).copy_(torch.from_numpy(values))

    fold_regressions = np.concatenate(
        [score_fit.fold_predictions, 1 + ratio_scale * error_fit.fold_predictions], -1
    ).astype(np.float32)
    difficulties = torch.from_numpy(inputs[:, -1:])
    out_of_fold = torch.from_numpy(fold_regressions[folds, np.arange(len(inputs))])
    scaled_targets = torch.tensor(targets / rmse, dtype=torch.float32)
    epochs = settings.epochs or _DEFAULT_EPOCHS
    learning_rate = settings.learning_rate or _DEFAULT_LEARNING_RATE
    _fit_members(
        head,
        *head.decode_regression(out_of_fold, difficulties),
        scaled_targets,
        folds,
        replace(settings, epochs=epochs, learning_rate=learning_rate),
    )
    means, stds = np.empty((2, *score_fit.fold_predictions.shape))
    with torch.no_grad():
        for fold, regression in enumerate(fold_regressions):
            initial, dae_inputs = head.decode_regression(torch.from_numpy(regression), difficulties)
            output = _add_correction(initial, head.members[fold % _MEMBER_COUNT](dae_inputs))
            means[fold], stds[fold] = output.mean.numpy(), output.deviation.numpy()
    config = {
        "epochs": epochs,
        "learning_rate": learning_rate,
        "members": _MEMBER_COUNT,
        "penalty": _PENALTY,
        "weights": dict(zip(block_sizes, score_fit.block_weights.round(3).tolist(), strict=True)),
    }
    return head, target, (means * rmse, stds * rmse), config


def _standardise_blocks(inputs: Floats, block_sizes: list[int]) -> tuple[Floats, Floats]:
    """Centre ``inputs`` in place, and scale each block to unit norm. Return centre and scale."""
    centre = inputs.mean(0, np.float64).astype(np.float32)
    inputs -= centre
    scale = np.sqrt(np.einsum("ci,ci->i", inputs, inputs) / len(inputs))
    for block in np.split(scale, np.cumsum(block_sizes)[:-1]):
        floored = block + 0.1 * block.mean()
        block[:] = floored * np.linalg.norm(block / floored) if block.max() > 1e-5 else np.inf
    inputs /= scale
    return centre, scale


def _estimate_error(target: ScoreTarget, training: TrainingSet, ridge: Ridge) -> float:
    """Return the leave-one-out mean absolute error of the score under ``target``."""
    targets, indices = training.compute_targets(target), ridge.tuning_indices
    transformed, parameters = transform_targets(targets)
    predictions = ridge.predict_leave_one_out(transformed[:, 0])[:, None]
    errors = invert_transform(predictions, parameters) - targets[indices]
    return float(np.abs(convert_to_scores(target, errors, training.difficulties[indices])).mean())


def _fit_members(
    head: RidgeDAE,
    initial: Gaussian,
    dae_inputs: Tensor,
    targets: Tensor,
    folds: Indices,
    settings: ScoreSettings,
) -> None:
    """Train member ``n`` without the folds whose index is ``n`` modulo the member count."""
    assert settings.epochs and settings.learning_rate
    criterion = DAELoss(settings.dae_loss)
    for member_index, member in enumerate(head.members):
        assert isinstance(member, DAE)
        for parameter in (*member.fc2_mean.parameters(), *member.fc2_logvar.parameters()):
            nn.init.zeros_(parameter)
        mask = torch.from_numpy(folds % _MEMBER_COUNT != member_index)
        member_initial = Gaussian(*(values[mask] for values in initial))
        member_inputs, member_targets = dae_inputs[mask], targets[mask]
        penalty = _PENALTY / len(member_targets)
        optimiser = torch.optim.Adam(
            member.parameters(), settings.learning_rate, weight_decay=penalty, fused=True
        )
        for _ in range(settings.epochs):
            correction = member(member_inputs)
            output = _add_correction(member_initial, correction)
            loss = criterion(output, member_targets) / targets.shape[1]
            (loss + penalty * correction.mean.square().mean()).backward()
            optimiser.step()
            optimiser.zero_grad()
