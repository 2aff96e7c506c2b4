"""A batched recurrent A2C agent, with CPC as an auxiliary loss. It needs Gymnasium."""

from cpc.tasks.a2c.learner import A2C

__all__ = ["A2C"]
