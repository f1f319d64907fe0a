"""Fit five million rows with the default settings, and print the model and the throughput."""

import time

import numpy as np

from fastgmm import GaussianMixture

truth = GaussianMixture.from_parameters(
    weights=[0.4, 0.3, 0.2, 0.1],
    means=[[0, 0, 0, 0], [5, 0, 1, 0], [0, 6, 0, -2], [4, 4, 4, 4]],
    covariances=[np.eye(4) * spread + 0.3 for spread in (1.0, 0.5, 1.5, 0.2)],
)
X, _ = truth.sample(5_000_000, random_state=0)

model = GaussianMixture(4, random_state=0)
model.fit(X[:10_000])  # the first fit ever compiles the kernels, which are then cached

start = time.perf_counter()
model.fit(X)
seconds = time.perf_counter() - start

np.set_printoptions(precision=2, suppress=True, floatmode="fixed", sign=" ")
for k in np.argsort(-model.weights_):
    variances = model.covariances_[k].diagonal()
    print(f"weight {model.weights_[k]:.3f}  mean {model.means_[k]}  variances {variances}")
print(f"log-likelihood per row: {model.score(X):.4f} (the true model has {truth.score(X):.4f})")
print(f"{len(X):,} rows in {seconds:.2f} s, with the search and {model.n_iter_} full passes:")
print(f"{len(X) / seconds / 1e6:.1f} million rows per second")
