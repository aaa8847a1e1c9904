"""The log-likelihood of one subject at a time, as a native density."""

import numpy as np
import pytensor.tensor as pt

from pymc_cdm.data.trial_arrays import TrialArrays
from pymc_cdm.distributions.core import observation_model
from pymc_cdm.distributions.core.base import unpack_distribution
from pymc_cdm.formula.design_matrices import find_distinct_rows
from pymc_cdm.hierarchy.evaluation import apply_surrogate
from pymc_cdm.hierarchy.model_data import ModelData
from pymc_cdm.hierarchy.prepared_model import PreparedModel
from pymc_cdm.kernels.sampler.native import NativeDensity
from pymc_cdm.ops.native.assembler import Assembler
from pymc_cdm.ops.native.lowering import GraphTranslator

MAX_CHUNK_SIZE = 1024  # In trials. It keeps the workspace in the CPU cache.


def compile_subject_likelihood(prepared: PreparedModel) -> NativeDensity:
    """Return the summed log-likelihood of the subject `index`, with its gradient.

    The point holds all group coefficients, and then the effects of that subject.
    """
    specification, data, layout = prepared.specification, prepared.data, prepared.layout
    designs = {name: _find_design_rows(data, name) for name in specification.free}
    order = _sort_trials(prepared, [row_index for _, row_index in designs.values()])
    chunk_index, subject_by_chunk = _split_subjects(data.subject_index[order])
    assembler, inputs, values = Assembler(subject_by_chunk), {}, {}
    for name, (weights, row_index) in designs.items():
        keys = chunk_index * len(weights) + row_index[order]
        distinct_keys, key_index = np.unique(keys, return_inverse=True)
        chunks, rows = np.divmod(distinct_keys, len(weights))
        effect_indices = layout.group_size + np.r_[layout.effect_slices[name]]
        indices = np.tile(np.r_[layout.group_slices[name], effect_indices], (len(rows), 1))
        predictor = pt.tensor(name, dtype="float64", shape=rows.shape)
        inputs[predictor] = assembler.add_linear_map(chunks, indices, weights[rows])
        natural = specification.free[name].link.inverse(predictor)
        values[name] = natural[pt.constant(key_index)] if len(rows) > 1 else natural[0]

    if (surrogate := prepared.artifacts.surrogate) is not None:
        prepared = prepared.replace_artifacts(surrogate=surrogate.select_trials(order))
    trials = TrialArrays(data.trials.take_rows(order))
    dist = specification.build_distribution(values, trials)
    op, parameters = unpack_distribution(apply_surrogate(prepared, dist, values))
    translator = GraphTranslator(assembler, inputs)
    for is_valid, _ in observation_model.generate_constraints(op.process, parameters):
        assembler.add_constraint(translator.translate(pt.as_tensor(is_valid)))
    logp = observation_model.compute_log_likelihood(
        op.process, pt.constant(trials.observed), parameters
    )
    assembler.add_to_total(translator.translate(logp), chunk_index)
    return assembler.link_program(len(layout.subjects))


def _find_design_rows(data: ModelData, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct design rows of the parameter `name`, and each trial's row index."""
    weights = data.predictors[name].weights
    if (weights == weights[0]).all():
        return weights[:1], np.zeros(len(weights), np.int64)
    return find_distinct_rows(weights)


def _sort_trials(prepared: PreparedModel, row_indices: list[np.ndarray]) -> np.ndarray:
    """Return an order by subject, in which trials with equal parameters and masks are adjacent."""
    data = prepared.data
    arguments = prepared.specification.definition.get_trial_arguments(data).values()
    masks = [x for x in arguments if np.shape(x) == (len(data),) and np.asarray(x).dtype == bool]
    keys = sorted([*row_indices, *masks], key=np.max, reverse=True)
    return np.lexsort([np.isinf(data.observed[:, 0]), *keys, data.subject_index])


def _split_subjects(subject_index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the chunk of each trial and the subject of each chunk, for sorted trials."""
    trial_counts = np.bincount(subject_index)
    chunk_counts = -(-trial_counts // MAX_CHUNK_SIZE)
    rank = np.arange(len(subject_index)) - (np.cumsum(trial_counts) - trial_counts)[subject_index]
    chunk_index = (np.cumsum(chunk_counts) - chunk_counts)[subject_index]
    chunk_index += rank * chunk_counts[subject_index] // trial_counts[subject_index]
    return chunk_index, np.repeat(np.arange(len(chunk_counts)), chunk_counts)
