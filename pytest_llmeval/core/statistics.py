"""Intervals and paired tests. scipy would do, but is too heavy for the base install."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from msgspec import Struct

_Z95 = NormalDist().inv_cdf(0.975)
_Z_POWER = NormalDist().inv_cdf(0.8)
_MOST_FOR_EXACT = 300
_SIZE_STEPS = 100


class Estimate(Struct, frozen=True):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def wilson(successes: float, trials: int) -> Estimate | None:
    if not trials:
        return None
    rate, spread = successes / trials, _Z95**2 / trials
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * (rate * (1 - rate) + spread / 4)) / (1 + spread)
    return Estimate(rate, min(rate, max(0.0, centre - half)), max(rate, min(1.0, centre + half)))


def mean_interval(values: Sequence[float], low: float = 0.0, high: float = 1.0) -> Estimate | None:
    """Student's interval for a mean, cut to the possible range."""
    if not values:
        return None
    mean, count = fmean(values), len(values)
    if count == 1:
        return Estimate(mean, low, high)
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    half = t_critical(count - 1) * math.sqrt(variance / count)
    return Estimate(mean, max(low, mean - half), min(high, mean + half))


def score_interval(scores: Sequence[float]) -> Estimate | None:
    """Give an interval for the mean score.

    Wilson's for scores that are all 0 or 1, or all alike, where t's would claim too much.
    """
    distinct = set(scores)
    if len(distinct) == 1 or distinct <= {0.0, 1.0}:
        return wilson(math.fsum(scores), len(scores))
    return mean_interval(scores)


def difference_interval(differences: Sequence[float]) -> Estimate | None:
    """Give an interval for the mean of paired differences.

    Where all are alike, t's has no width. Wilson's then bounds the share that may differ.
    """
    differing = wilson(0, len(differences))
    if differing is None or len({round(difference, 9) for difference in differences}) > 1:
        return mean_interval(differences, -1.0, 1.0)
    mean, others = fmean(differences), differing.high
    return Estimate(mean, mean - others * (1 + mean), mean + others * (1 - mean))


def t_critical(freedom: int) -> float:
    """The 97.5th percentile of Student's t."""
    if freedom <= len(_T_SMALL):
        return _T_SMALL[freedom - 1]
    z = _Z95
    # Fisher's expansion in powers of 1/freedom, good to five places from here on.
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


_T_SMALL = (
    12.706205,
    4.302653,
    3.182446,
    2.776445,
    2.570582,
    2.446912,
    2.364624,
    2.306004,
    2.262157,
)


def mcnemar(worse: int, better: int) -> float:
    """Exact and one-sided: the chance of at least `worse` heads in `worse + better` tosses."""
    tosses = worse + better
    if worse <= better:
        return 1.0 if not worse else 1 - mcnemar(better + 1, worse - 1)
    ways = math.lgamma(tosses + 1) - math.lgamma(worse + 1) - math.lgamma(better + 1)
    term, total = math.exp(ways - tosses * math.log(2)), 0.0
    for heads in range(worse, tosses + 1):
        total += term
        term *= (tosses - heads) / (heads + 1)
        if term <= total * 1e-16:
            break
    return min(1.0, total)


def mcnemar_size(flips: int, alpha: float) -> float:
    """How often the test at level `alpha` really fires on that many chance flips."""
    levels = (mcnemar(worse, flips - worse) for worse in range(flips // 2, flips + 1))
    return next((level for level in levels if level <= alpha), 0.0)


def sign_flip(differences: Sequence[float]) -> float:
    """One-sided: the chance of so low a sum, were each difference as likely up as down.

    It is McNemar's test for scores. Unlike a t-test it is exact for a handful of cases, and for
    scores that take only a few values.
    """
    moved = [difference for difference in differences if difference]
    if not moved:
        return 1.0
    if len(set(map(abs, moved))) == 1:
        fallen = sum(difference < 0 for difference in moved)
        return mcnemar(fallen, len(moved) - fallen)
    if len(moved) > _MOST_FOR_EXACT:
        return NormalDist().cdf(math.fsum(moved) / math.hypot(*moved))
    unit = max(map(abs, moved)) / _SIZE_STEPS
    sizes = [max(1, round(abs(difference) / unit)) for difference in moved]
    risen = sum(size for size, difference in zip(sizes, moved, strict=True) if difference > 0)
    # Digit k of `ways`, in base 2**width, counts the choices of signs whose rises add up to k.
    width = len(moved) + 1
    ways, wanted = 1, (1 << width * (risen + 1)) - 1
    for size in sorted(sizes):
        ways = (ways + (ways << width * size)) & wanted
    sum_of_digits = ways % ((1 << width) - 1)
    return sum_of_digits / (1 << len(moved))


def fewest_visible_breaks(noise_flips: int, alpha: float) -> int:
    """How many cases must break for McNemar's test to see it 4 times in 5, among chance flips."""
    unlucky = max(0, math.floor((noise_flips - _Z_POWER * math.sqrt(noise_flips)) / 2 + 0.5))
    breaks = 1
    while mcnemar(breaks + unlucky, noise_flips - unlucky) > alpha:
        breaks += 1
    return breaks


def pass_at_k(samples: int, passes: int, k: int) -> float:
    """The chance that at least one of `k` samples passes, estimated without bias."""
    return 1 - math.comb(samples - passes, k) / math.comb(samples, k)
