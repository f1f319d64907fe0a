"""Reduce a photograph to 16 colours. Give a path, such as small.png, to save the result.

It needs Pillow.
"""

import sys

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from fastgmm import GaussianMixture

photograph = load_sample_image("china.jpg")
pixels = photograph.reshape(-1, 3).astype(np.float32)

# Round components keep each pixel near its mean; long ones would run from dark to light.
model = GaussianMixture(16, covariance_type="spherical", tol=1e-3, random_state=0)
labels = model.fit_predict(pixels)
quantised = model.means_.round().astype(np.uint8)[labels]

print(f"colours: {len(np.unique(pixels, axis=0)):,} -> {len(np.unique(quantised, axis=0))}")
print(f"root-mean-square error: {np.sqrt(np.mean((quantised - pixels) ** 2)):.1f} of 255")
if len(sys.argv) > 1:
    Image.fromarray(quantised.reshape(photograph.shape)).save(sys.argv[1])
