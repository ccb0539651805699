"""Maximum-likelihood Weibull parameters from the kernel's sums, with no further look at pixels.

The density is C exp(-|(x - mu) / beta|^lambda / lambda). Given mu and lambda, the best beta is the
power mean M(lambda) = mean(|x - mu|^lambda)^(1 / lambda). The curve log M(p) is smooth, so it is
interpolated between p = 0, 1/2, 1, 2 and 4, and the likelihood is maximised along it.
"""

import math

import numpy as np

from beltgrade.arrays import Floats
from beltgrade.compiled import kernel, reads, writes
from beltgrade.features.weibull.kernels import (
    COUNT,
    FOURTH,
    LOG,
    LOG_SQUARED,
    ROOT,
    SIGNED,
    SQUARE,
    SUMS,
)

LAMBDA_RANGE = (0.1, 4.0)

# The columns of a fit. The first five are what a classifier is given. SKEW holds for sums
# that did not count signs, and the last two for sums that did.
LOG_BETA, LOG_LAMBDA, LOG_RMS, LOG_KURTOSIS, SKEW, LIKELIHOOD, IMBALANCE, MEDIAN_STEP = range(8)
_COLUMNS = 8

_POWERS = np.array([0, 0.5, 1, 2, 4])
_LAMBDAS = np.geomspace(*LAMBDA_RANGE, 48)
# A quartic in p / (p + 3) follows real responses to about 0.3%; one in p does not.
_INTERPOLATION = np.vander(_LAMBDAS / (_LAMBDAS + 3), 5) @ np.linalg.inv(
    np.vander(_POWERS / (_POWERS + 3))
)
_LIKELIHOOD_AT_UNIT_BETA = np.array(
    [math.log(p / 2) - (1 + math.log(p)) / p - math.lgamma(1 / p) for p in _LAMBDAS]
)
_LEAST_SPREAD = 1e-4  # a flat frame has none


def fit_sums(sums: Floats) -> Floats:
    """Fit each row of sums (..., SUMS). LIKELIHOOD is the mean log-likelihood of a pixel."""
    fits = np.empty((*sums.shape[:-1], _COLUMNS))
    _fit(np.ascontiguousarray(sums).reshape(-1, SUMS), fits.reshape(-1, _COLUMNS))
    return fits


@kernel(reads("float64", 2), writes("float64", 2))
def _fit(all_sums: Floats, fits: Floats) -> None:
    spreads = np.empty(len(_POWERS))
    log_betas, likelihoods = np.empty(len(_LAMBDAS)), np.empty(len(_LAMBDAS))
    for row in range(len(all_sums)):
        sums, fit = all_sums[row], fits[row]
        count = sums[COUNT]
        if count == 0:  # a tile of a coarse level can have no pixels
            fit[:] = 0
            continue
        # log M(p) = mean_log + p * spread(p), where spread(0) is half the variance of log |x|.
        mean_log = sums[LOG] / count
        spread = (sums[LOG_SQUARED] / count - mean_log**2) / 2
        spreads[0] = math.log(max(spread, _LEAST_SPREAD))
        for k in range(1, len(_POWERS)):
            spread = (math.log(sums[ROOT + k - 1] / count) / _POWERS[k] - mean_log) / _POWERS[k]
            spreads[k] = math.log(max(spread, _LEAST_SPREAD))
        best = 0
        for i in range(len(_LAMBDAS)):
            log_spread = 0.0
            for k in range(len(_POWERS)):
                log_spread += _INTERPOLATION[i, k] * spreads[k]
            log_betas[i] = mean_log + _LAMBDAS[i] * math.exp(log_spread)
            likelihoods[i] = _LIKELIHOOD_AT_UNIT_BETA[i] - log_betas[i]
            if likelihoods[i] > likelihoods[best]:
                best = i

        # The top of the parabola through the best three, in grid steps from the middle one.
        i = min(max(best, 1), len(_LAMBDAS) - 2)
        slope = (likelihoods[i + 1] - likelihoods[i - 1]) / 2
        bend = likelihoods[i + 1] - 2 * likelihoods[i] + likelihoods[i - 1]
        t = min(max(-slope / bend, -1.0), 1.0) if bend < 0 else float(best - i)
        fit[LIKELIHOOD] = likelihoods[i] + t * slope + t * t * bend / 2
        fit[LOG_LAMBDA] = math.log(_LAMBDAS[i]) + t * math.log(_LAMBDAS[1] / _LAMBDAS[0])
        fit[LOG_BETA] = log_betas[i] + t * (log_betas[i + 1] - log_betas[i - 1]) / 2
        fit[LOG_BETA] += t * t * (log_betas[i + 1] - 2 * log_betas[i] + log_betas[i - 1]) / 2

        fit[LOG_RMS] = math.log(sums[SQUARE] / count) / 2
        fit[LOG_KURTOSIS] = math.log(sums[FOURTH] * count / sums[SQUARE] ** 2)
        fit[SKEW] = sums[SIGNED] / sums[SQUARE]
        # More values on one side than the other, times their typical distance from the centre.
        fit[IMBALANCE] = sums[SIGNED] / count
        fit[MEDIAN_STEP] = fit[IMBALANCE] * math.exp(mean_log)
