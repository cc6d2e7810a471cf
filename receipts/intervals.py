"""95% intervals. They are derived for display and never stored."""

import math
from functools import lru_cache
from statistics import NormalDist

Interval = tuple[float, float]

Z_95 = NormalDist().inv_cdf(0.975)
# Past this, the expansion around the normal is exact to twelve places.
_MANY_DEGREES = 300


def wilson(share: float, trials: float) -> Interval:
    """For a share of passes. It has a width even at 0 and at 1. `trials` can be an effective size."""
    weight = Z_95**2 / trials
    centre = (share + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return (0.0 if share == 0 else centre - reach), (1.0 if share == 1 else centre + reach)


def unseen_share(trials: int) -> float:
    """The share of items that could differ when all that were tried are alike (Clopper-Pearson)."""
    return 1 - math.pow(0.025, 1 / trials)


def t_interval(mean: float, standard_error: float, degrees: int) -> Interval:
    reach = t_95(degrees) * standard_error
    return mean - reach, mean + reach


@lru_cache(maxsize=256)
def t_95(degrees: int) -> float:
    """Student's two-sided 95% point. SciPy has it, but would add a second to every command that shows a score."""
    if degrees > _MANY_DEGREES:
        z = Z_95
        terms = (
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
            (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
        )
        return z + sum(term / degrees**power for power, term in enumerate(terms, start=1))
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _central_mass(angle, degrees) < 0.95 else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _central_mass(angle: float, degrees: int) -> float:
    """P(|T| < sqrt(degrees) tan(angle)), which is a finite series for whole degrees of freedom."""
    odd = degrees % 2
    term, series = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * series) if odd else math.sin(angle) * series
