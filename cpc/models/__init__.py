"""Encoders, context networks, and the backbone that joins one of each.

An encoder maps inputs to latents z. A context network summarises the latents up to each position
as a context c. Recipes and checkpoints name these classes by their path here, such as
`cpc.models.GRUContext`.

Shapes use these axes: B batch, S positions (time, or the rows and columns of a grid), T frames,
Dz the width of a latent, and Dc the width of a context.
"""

from cpc.models.agent import Agent, Policy
from cpc.models.audio import AudioEncoder
from cpc.models.backbone import Backbone, Features, StreamState
from cpc.models.convnet import ConvNetEncoder
from cpc.models.grid import PixelCNNContext, RowGRUContext
from cpc.models.interfaces import Context, Encoder, State
from cpc.models.observations import ObservationEncoder
from cpc.models.patches import ImageEncoder, PixelEncoder
from cpc.models.recurrent import GRUContext, LSTMContext
from cpc.models.resnet import ResNetV2Encoder, TorchvisionEncoder
from cpc.models.sentences import SentenceEncoder
from cpc.models.spectral import LogMelEncoder, MFCCEncoder
from cpc.models.transformer import TransformerContext
from cpc.models.waveform import WaveformEncoder
from cpc.positions import PADDING

__all__ = [
    "PADDING",
    "Agent",
    "AudioEncoder",
    "Backbone",
    "Context",
    "ConvNetEncoder",
    "Encoder",
    "Features",
    "GRUContext",
    "ImageEncoder",
    "LSTMContext",
    "LogMelEncoder",
    "MFCCEncoder",
    "ObservationEncoder",
    "PixelCNNContext",
    "PixelEncoder",
    "Policy",
    "ResNetV2Encoder",
    "RowGRUContext",
    "SentenceEncoder",
    "State",
    "StreamState",
    "TorchvisionEncoder",
    "TransformerContext",
    "WaveformEncoder",
]
