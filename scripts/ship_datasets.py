"""Save Digits and Iris, as scikit-learn's loaders give them, in data/datasets.

A run reads these copies because importing scikit-learn would add to its measured time and to its peak memory.

python scripts/ship_datasets.py
"""

import numpy as np
from sklearn.datasets import load_digits, load_iris

from mlhw.paths import bundled

if __name__ == "__main__":
    for name, load in (("digits", load_digits), ("iris", load_iris)):
        x, y = load(return_X_y=True)
        np.savez_compressed(bundled("data") / "datasets" / name, x=x, y=y.astype(np.int64))
