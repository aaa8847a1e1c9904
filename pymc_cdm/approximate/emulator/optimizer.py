"""Optimization of an emulator's network on simulated trials, in JAX.

JAX runs only the network. The density and its gradient with respect to the network's outputs come
from the same kernel that evaluates the trained emulator.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pymc_cdm.kernels.emulator.learning import compute_mean_scores
from pymc_cdm.kernels.emulator.network import LAYERS
from pymc_cdm.kernels.emulator.sums import Basis
from pymc_cdm.kernels.jax.network import apply_network

_LEARNING_RATE = 4e-3  # Continued training uses half of this.
_REFRESH_INTERVAL = 25  # Steps between eigendecompositions.
_MOMENTUM, _SECOND_MOMENT_DECAY = 0.95, 0.99


def _compute_soap_update(gradient: jax.Array, state: dict[str, Any], step: jax.Array) -> tuple:
    """Return one layer's update and new state by SOAP (Vyas et al., 2024).

    SOAP is Adam in the eigenvectors of the gradient's row and column covariances. The response
    features are highly collinear, and standard Adam converges slowly on their differences.
    """
    left, right = state["left_axes"], state["right_axes"]
    new_state = state | {
        "momentum": optax.incremental_update(gradient, state["momentum"], 1 - _MOMENTUM),
        "left": optax.incremental_update(
            gradient @ gradient.T, state["left"], 1 - _SECOND_MOMENT_DECAY
        ),
        "right": optax.incremental_update(
            gradient.T @ gradient, state["right"], 1 - _SECOND_MOMENT_DECAY
        ),
        "power": optax.incremental_update(
            (left.T @ gradient @ right) ** 2, state["power"], 1 - _SECOND_MOMENT_DECAY
        ),
    }
    rms = jnp.sqrt(new_state["power"] / (1 - _SECOND_MOMENT_DECAY ** (step + 1))) + 1e-8
    return left @ jnp.clip(left.T @ new_state["momentum"] @ right / rms, -1, 1) @ right.T, new_state


def _update_eigenvectors(state: dict[str, Any]) -> dict[str, Any]:
    """Recompute the eigenvectors, and transform the second moments to the new basis."""
    left, right = (jnp.linalg.eigh(state[side])[1] for side in ("left", "right"))
    power = (
        (left.T @ state["left_axes"]) ** 2 @ state["power"] @ (state["right_axes"].T @ right) ** 2
    )
    return state | {"left_axes": left, "right_axes": right, "power": power}


def _initialize_state(layer: np.ndarray) -> dict[str, Any]:
    """Return the SOAP state of `layer` before the first step."""
    state = {"momentum": jnp.zeros(layer.shape), "power": jnp.zeros(layer.shape)}
    for side, size in zip(("left", "right"), layer.shape, strict=True):
        state |= {side: jnp.zeros((size, size)), f"{side}_axes": jnp.eye(size)}
    return state


def draw_initial_weights(
    basis: Basis, layer_sizes: list[int], times: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw the weights of a network whose input and hidden layers have `layer_sizes` units.

    For every input, it predicts a uniform response and approximately the decision times in `times`.
    """
    layer_sizes = [*layer_sizes, basis.counts.sum()]
    layers = [
        rng.normal(0, 1.5 / np.sqrt(input_count), (output_count, input_count + 1))
        for input_count, output_count in pairwise(layer_sizes)
    ]
    log_time, layers[-1][:] = np.log(times), 0
    layers[-1][basis.counts.cumsum()[:2], -1] = log_time.mean(), -np.log(2 * log_time.std())
    return _pack_layers(layers)


def _pack_layers(layers: list) -> dict[str, np.ndarray]:
    """Return the layers under the keys in `LAYERS`, with the middle layers stacked."""
    first, *middle, last = map(np.asarray, layers)
    return dict(zip(LAYERS, (first, np.stack(middle), last), strict=True))


def optimize_weights(
    basis: Basis,
    weights: Mapping[str, np.ndarray],
    batches: Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]],
    *,
    steps: int,
    is_trained: bool,
    report_progress: Callable[[], None],
) -> dict[str, np.ndarray]:
    """Return `weights` after `steps` steps of gradient ascent on the log-likelihood.

    A batch has rows of network inputs, of geometry, and of (2, trial) responses and times.
    `is_trained` halves the learning rate. `report_progress` is called after each step.
    """
    initial_layers, peak_rate = (
        [weights["first"], *weights["middle"], weights["last"]],
        _LEARNING_RATE / (1 + is_trained),
    )
    warmup = optax.linear_schedule(0, peak_rate, steps // 50 + 1)
    learning_rate = optax.join_schedules(
        [warmup, optax.linear_schedule(peak_rate, 0, steps - steps // 50)], [steps // 50]
    )

    @jax.jit
    def update_layers(
        layers: list, states: list, step: Any, batch: Any, scores: Any, next_inputs: Any
    ) -> tuple:
        [gradients] = jax.vjp(lambda layers: apply_network(layers, batch), layers)[1](
            scores / len(batch)
        )
        updates = [
            _compute_soap_update(*pair, step) for pair in zip(gradients, states, strict=True)
        ]
        layers = optax.apply_updates(
            layers, [learning_rate(step) * direction for direction, _ in updates]
        )
        return layers, [state for _, state in updates], apply_network(layers, next_inputs)

    update_eigenvectors = jax.jit(lambda states: list(map(_update_eigenvectors, states)))
    layers, states = (
        list(map(jnp.float32, initial_layers)),
        list(map(_initialize_state, initial_layers)),
    )
    outputs = None
    for step, ((inputs, geometry, outcomes), (next_inputs, _, _)) in zip(
        range(steps), pairwise(batches), strict=False
    ):
        outputs = apply_network(layers, jnp.asarray(inputs)) if outputs is None else outputs
        scores = compute_mean_scores(basis, geometry, np.asarray(outputs, float), outcomes)
        # Early in training a badly fitted row has a large gradient, which would dominate the
        # others.
        scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True) / 5, 1)
        scores = np.nan_to_num(scores).astype(np.float32)
        layers, states, outputs = update_layers(layers, states, step, inputs, scores, next_inputs)
        if step % _REFRESH_INTERVAL == 0:
            states = update_eigenvectors(states)
        report_progress()
    return _pack_layers(layers)
