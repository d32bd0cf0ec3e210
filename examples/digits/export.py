"""Writes scikit-learn's digits to FOLDER/train.txt and FOLDER/held-out.txt.

Each line is a digit and then its 64 pixels, from 0 to 16. The data is the test set of "Optical
Recognition of Handwritten Digits", by E. Alpaydin, in the UCI repository.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

if len(sys.argv) != 2:
    sys.exit("usage: export.py FOLDER")
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
pixels, digits = load_digits(return_X_y=True)
table = np.column_stack([digits, pixels])
train, held_out = train_test_split(table, test_size=0.2, stratify=digits, random_state=0)
np.savetxt(folder / "train.txt", train, fmt="%d")
np.savetxt(folder / "held-out.txt", held_out, fmt="%d")
