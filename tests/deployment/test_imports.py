"""What a program loads that only has arrays."""

from tests.deployment.process import run


def test_arrays_need_no_pyarrow(tmp_path):
    """Importing it starts a thread. It is hidden here, as scikit-learn may import it by itself."""
    body = """
    sys.modules["pyarrow"] = sys.modules["pandas"] = None
    import fastgmm
    for name in fastgmm.__all__:
        getattr(fastgmm, name)
    assert fastgmm.MultivariateNormal().fit(X).score(X) < 0
    """
    run(tmp_path, body)
