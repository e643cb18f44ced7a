"""A method's mean scores on real pairs."""

import numpy as np

from jaxfuse.metrics import Scorer


def mean_scores(method, pairs, keys):
    rows = []
    for pair in pairs:
        fused = np.round(255 * method(pair / np.float32(255))).astype(np.uint8)
        rows.append(Scorer(*pair).score(fused, keys))
    return {key: np.mean([row[key] for row in rows]) for key in keys}
