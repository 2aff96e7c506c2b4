"""The CPC objective on plain tensors.

Axes: B batch, S positions, Dz latent, Dc context, K prediction steps, G groups of sequences that
share negatives, R rows of a group (its targets), C columns of a group (its candidates).
"""

from cpc.contrast.losses import LOSSES, Loss
from cpc.contrast.negatives import Negatives
from cpc.contrast.objective import Objective, ObjectiveOutput

__all__ = ["LOSSES", "Loss", "Negatives", "Objective", "ObjectiveOutput"]
