"""Flag unusual rows by their log-density, with a mixture at the end of a scikit-learn pipeline."""

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastgmm import GaussianMixture

rng = np.random.default_rng(0)


def requests(n: int) -> np.ndarray:
    """Return the bytes and milliseconds of requests for small, medium and large files."""
    size = rng.choice([7.0, 10.0, 14.0], n) + rng.normal(0, 0.5, n)
    return np.exp(np.column_stack([size, 0.5 * size + rng.normal(0, 0.15, n)]))


pipeline = make_pipeline(FunctionTransformer(np.log), GaussianMixture(3, random_state=0))
pipeline.fit(requests(100_000))

# Rows that the fit has not seen set the threshold, for one false alarm in a thousand.
threshold = np.quantile(pipeline.score_samples(requests(100_000)), 0.001)

# Small files that take as long as large ones: neither column is unusual alone.
slow = np.exp(rng.normal([7, 7], 0.2, (50, 2)))
ordinary = requests(100_000)
print(f"slow requests flagged: {(pipeline.score_samples(slow) < threshold).sum()} of {len(slow)}")
print(f"ordinary requests flagged: {(pipeline.score_samples(ordinary) < threshold).mean():.2%}")
