"""Models and experts that run on a Floret swarm, as PyTorch modules."""

from floret import _native
from floret.errors import BusyError, FloretError, GoneError, MistakeError
from floret.experts import (
    RemoteExpert,
    RemoteMixtureOfExperts,
    RemoteSwitchMixtureOfExperts,
    get_experts,
)
from floret.heads import (
    AutoDistributedModelForCausalLM,
    AutoDistributedModelForSequenceClassification,
)
from floret.model import AutoDistributedModel
from floret.sequential import RemoteSequential, get_remote_module
from floret.session import InferenceSession
from floret.swarm import DHT

__version__: str = _native.version
__all__ = [
    "DHT",
    "AutoDistributedModel",
    "AutoDistributedModelForCausalLM",
    "AutoDistributedModelForSequenceClassification",
    "BusyError",
    "FloretError",
    "GoneError",
    "InferenceSession",
    "MistakeError",
    "RemoteExpert",
    "RemoteMixtureOfExperts",
    "RemoteSequential",
    "RemoteSwitchMixtureOfExperts",
    "get_experts",
    "get_remote_module",
]
