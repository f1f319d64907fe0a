"""The same EM iterations in the peers that run on a GPU, on a PyTorch tensor that is there."""

import logging
import os

from benchmarks.dashboard.measure import best_time


def per_iteration(fit, few=2, many=6, repeats=2):
    """Return the seconds that one more iteration adds to ``fit(max_iter)``, and a model.

    This leaves out what a fit costs once, which for torchgmm is several passes.
    """
    fit(1)
    brief, _ = best_time(lambda: fit(few), repeats, pause=0)
    whole, model = best_time(lambda: fit(many), repeats, pause=0)
    return (whole - brief) / (many - few), model


def run_scikit_learn(X, start):
    """Return scikit-learn's seconds per iteration, and its model."""
    import sklearn.mixture
    import torch

    assert os.environ.get("SCIPY_ARRAY_API") == "1", "scikit-learn needs SCIPY_ARRAY_API=1"
    on_device = {n: torch.as_tensor(v).to(X) for n, v in start.items() if n.endswith("_init")}

    def fit(max_iter):
        settings = start | on_device | {"max_iter": max_iter, "init_params": "random"}
        with sklearn.config_context(array_api_dispatch=True, assume_finite=True):
            model = sklearn.mixture.GaussianMixture(**settings).fit(X)
        torch.cuda.synchronize()
        return model

    return per_iteration(fit)


def run_torchgmm(X, start):
    """Return torchgmm's seconds per iteration, and its model.

    The rows come in two batches, since with one it spends two passes on each iteration.
    """
    import torch
    from torchgmm.bayes import GaussianMixture

    logging.disable(logging.WARNING)
    trainer = {"accelerator": "gpu", "devices": 1, "precision": 8 * X.itemsize}

    def fit(max_iter):
        torch.set_default_dtype(X.dtype)  # its sums are kept in this
        model = GaussianMixture(
            start["n_components"],
            covariance_type=start["covariance_type"],
            init_means=torch.as_tensor(start["means_init"]),
            convergence_tolerance=0,
            batch_size=-(-len(X) // 2),
            trainer_params=trainer | {"max_epochs": max_iter, "enable_progress_bar": False},
        ).fit(X)
        torch.cuda.synchronize()
        assert model.num_iter_ == max_iter
        return model

    return per_iteration(fit)
