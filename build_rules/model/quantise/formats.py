"""Opens a float model of either format as a `Network`."""

from collections.abc import Sequence
from pathlib import Path

from build_rules.model.quantise.network import Network, Sample
from build_rules.model.quantise.onnx import network as onnx_network
from build_rules.model.quantise.tflite import network as tflite_network
from build_rules.project.schema import Quantise


def open_network(source: Path, samples: Sequence[Sample], settings: Quantise, where: str = "") -> Network:
    """Raise `Unknown` for a TFLite model that only TensorFlow's quantiser takes."""
    if source.suffix == ".onnx":
        return onnx_network.open_network(source, samples, settings, where)
    return tflite_network.open_network(source, samples, settings)
