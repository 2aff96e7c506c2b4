"""CPC pretraining, for any modality."""

from cpc.tasks.pretrain.module import Pretrain

__all__ = ["Pretrain"]
