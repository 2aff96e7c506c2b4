"""Encoders and context networks. Checkpoints name these classes by their path here.

Axes: B batch, S positions, T frames, Dz latent, Dc context.
"""

from cpc.models.backbone import Backbone, Features
from cpc.models.interfaces import PADDING, AudioEncoder, Context, Encoder, State
from cpc.models.recurrent import GRUContext, LSTMContext
from cpc.models.spectral import LogMelEncoder, MFCCEncoder
from cpc.models.transformer import TransformerContext
from cpc.models.waveform import WaveformEncoder

__all__ = [
    "PADDING",
    "AudioEncoder",
    "Backbone",
    "Context",
    "Encoder",
    "Features",
    "GRUContext",
    "LSTMContext",
    "LogMelEncoder",
    "MFCCEncoder",
    "State",
    "TransformerContext",
    "WaveformEncoder",
]
