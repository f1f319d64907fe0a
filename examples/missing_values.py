"""Fit rows that have gaps, and fill each gap from the rest of its row."""

import numpy as np

from fastgmm import GaussianMixture

truth = GaussianMixture.from_parameters(
    weights=[0.5, 0.3, 0.2],
    means=[[0, 0, 0, 0], [6, 6, 0, -5], [-5, 4, 6, 5]],
    covariances=[0.3 * np.eye(4) + 0.7] * 3,
)
complete, _ = truth.sample(50_000, random_state=0)
gaps = np.random.default_rng(1).random(complete.shape) < 0.2
X = np.where(gaps, np.nan, complete)

model = GaussianMixture(3, missing="marginalize", random_state=0).fit(X)
filled, variances = model.impute(X, return_variance=True)

errors = (filled - complete)[gaps]
baseline = (np.nanmean(X, axis=0) - complete)[gaps]
print(f"missing: {gaps.mean():.0%} of the values, in {gaps.any(axis=1).mean():.0%} of the rows")
print(f"error with column means: {np.sqrt(np.mean(baseline**2)):.2f}")
print(f"error with the mixture: {np.sqrt(np.mean(errors**2)):.2f}")
print(f"error that the mixture expects: {np.sqrt(variances[gaps].mean()):.2f}")
