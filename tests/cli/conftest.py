import numpy as np
import pandas as pd
import pytest

from fastgmm import GaussianMixture
from tests.helpers import B_LABELS, two_groups


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame():
    """Two groups in columns a and b, with a text column, also saved as rows.csv."""
    frame = pd.DataFrame(two_groups().round(4), columns=["a", "b"])
    frame["town"] = np.array(["Ulm", "Linz"])[B_LABELS]
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.fixture
def model(frame):
    """The fit to `frame`, also saved as model.npz."""
    model = GaussianMixture(2, random_state=0).fit(frame[["a", "b"]])
    model.save("model.npz")
    return model
