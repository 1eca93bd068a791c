"""Kalman filters on other libraries. Each maker returns a function from readings [entities, slices, sensors], with NaN
for a missing one, to the filtered means and sds [entities, slices, hidden] and log likelihoods [entities, slices].

Each takes the shortcuts that its user would: with nothing missing, all entities share one covariance.
"""

import math
from typing import NamedTuple

import numpy as np

_LOG_TAU = math.log(2 * math.pi)


class StateSpace(NamedTuple):
    """The hidden values start as independent standard Gaussians. All noises are independent."""

    transition: np.ndarray  # [hidden, hidden]
    process_variances: np.ndarray  # [hidden]
    emission: np.ndarray  # [sensors, hidden]
    sensor_variances: np.ndarray  # [sensors]


def _numpy_shared(model, readings):
    entities, slices, sensors = readings.shape
    hidden = len(model.transition)
    by_slice = np.ascontiguousarray(readings.transpose(1, 0, 2))
    means = np.empty((slices, entities, hidden))
    sds = np.empty((slices, hidden))
    log_likelihood = np.empty((slices, entities))
    mean = np.zeros((entities, hidden))
    covariance = np.eye(hidden)
    for t in range(slices):
        cross = model.emission @ covariance
        root = np.linalg.cholesky(cross @ model.emission.T + np.diag(model.sensor_variances))
        whitening = np.linalg.inv(root)
        gain = whitening @ cross
        errors = (by_slice[t] - mean @ model.emission.T) @ whitening.T
        squares = np.einsum("es,es->e", errors, errors)
        log_likelihood[t] = -0.5 * (squares + sensors * _LOG_TAU) - np.log(root.diagonal()).sum()
        np.add(mean, errors @ gain, out=means[t])
        covariance = covariance - gain.T @ gain
        sds[t] = np.sqrt(covariance.diagonal())
        mean = means[t] @ model.transition.T
        covariance = model.transition @ covariance @ model.transition.T + np.diag(model.process_variances)
    return means.transpose(1, 0, 2), np.broadcast_to(sds, (entities, slices, hidden)), log_likelihood.T


def _numpy_each(model, readings):
    """One sensor at a time, with the entities innermost, which is quicker than a batch of small solves."""
    entities, slices, _ = readings.shape
    hidden = len(model.transition)
    by_slice = np.ascontiguousarray(readings.transpose(1, 2, 0))
    means = np.empty((slices, hidden, entities))
    sds = np.empty((slices, hidden, entities))
    log_likelihood = np.empty((slices, entities))
    mean = np.zeros((hidden, entities))
    covariance = np.repeat(np.eye(hidden)[..., None], entities, axis=-1)
    both_sides = np.kron(model.transition, model.transition)
    for t in range(slices):
        read = ~np.isnan(by_slice[t])
        errors = np.where(read, by_slice[t], 0.0)
        variances = np.empty_like(errors)
        for sensor, weights in enumerate(model.emission):
            cross = (weights @ covariance.reshape(hidden, -1)).reshape(hidden, entities)
            variances[sensor] = weights @ cross + model.sensor_variances[sensor]
            errors[sensor] -= weights @ mean
            gain = cross * (read[sensor] / variances[sensor])
            mean += gain * errors[sensor]
            covariance -= gain[:, None] * cross
        log_likelihood[t] = -0.5 * ((errors * errors / variances + np.log(variances) + _LOG_TAU) * read).sum(axis=0)
        means[t] = mean
        sds[t] = np.sqrt(covariance.diagonal().T)
        mean = model.transition @ mean
        covariance = (both_sides @ covariance.reshape(-1, entities)).reshape(covariance.shape)
        covariance += np.diag(model.process_variances)[..., None]
    return means.transpose(2, 0, 1), sds.transpose(2, 0, 1), log_likelihood.T


def numpy_filter(model, any_missing):
    return lambda readings: (_numpy_each if any_missing else _numpy_shared)(model, readings)


def dynamax_filter(model, any_missing):
    """It takes no NaN, so a missing sensor gets no weights in that slice. It gives no likelihood for each slice."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import jax.numpy as jnp
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    hidden = len(model.transition)

    def one(readings):
        emission = jnp.asarray(model.emission)
        if any_missing:
            emission = jnp.where(jnp.isnan(readings)[..., None], 0.0, emission)
            readings = jnp.nan_to_num(readings)
        parameters = make_lgssm_params(
            initial_mean=jnp.zeros(hidden),
            initial_cov=jnp.eye(hidden),
            dynamics_weights=jnp.asarray(model.transition),
            dynamics_cov=jnp.diag(model.process_variances),
            emissions_weights=emission,
            emissions_cov=jnp.diag(model.sensor_variances),
        )
        found = lgssm_filter(parameters, readings)
        sds = jnp.sqrt(jnp.diagonal(found.filtered_covariances, axis1=1, axis2=2))
        return found.filtered_means, sds, found.marginal_loglik

    compiled = jax.jit(jax.vmap(one))
    return lambda readings: (*map(np.asarray, compiled(readings)[:2]), None)


def statsmodels_filter(model, any_missing):
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    sensors, hidden = model.emission.shape

    def one(readings):
        kalman = KalmanFilter(sensors, hidden, filter_univariate=any_missing)
        kalman.bind(readings)
        kalman["design"] = model.emission
        kalman["obs_cov"] = np.diag(model.sensor_variances)
        kalman["transition"] = model.transition
        kalman["selection"] = np.eye(hidden)
        kalman["state_cov"] = np.diag(model.process_variances)
        kalman.initialize_known(np.zeros(hidden), np.eye(hidden))
        found = kalman.filter()
        return found.filtered_state.T, np.sqrt(found.filtered_state_cov.diagonal()), found.llf_obs

    return lambda readings: tuple(map(np.stack, zip(*map(one, readings), strict=True)))


def simdkalman_filter(model, any_missing):
    """Its primitives, since its filter drops a whole slice for one NaN. It is spared the likelihoods."""
    from simdkalman.primitives import predict, update

    hidden = len(model.transition)

    def run(readings):
        entities, slices, _ = readings.shape
        means = np.empty((entities, slices, hidden))
        sds = np.empty_like(means)
        mean = np.zeros((entities, hidden, 1))
        covariance = np.eye(hidden)[None]
        for t in range(slices):
            given = readings[:, t, :, None]
            emission = np.where(np.isnan(given), 0.0, model.emission) if any_missing else model.emission
            mean, covariance = update(mean, covariance, emission, np.diag(model.sensor_variances), np.nan_to_num(given))
            means[:, t] = mean[..., 0]
            sds[:, t] = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
            mean, covariance = predict(mean, covariance, model.transition, np.diag(model.process_variances))
        return means, sds, None

    return run


MAKERS = {
    "numpy": numpy_filter,
    "dynamax": dynamax_filter,
    "statsmodels": statsmodels_filter,
    "simdkalman": simdkalman_filter,
}
