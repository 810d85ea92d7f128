"""What the loaders choose where a checkpoint leaves a choice: how sums are kept, and FP8 for 16-bit activations."""

from dataclasses import dataclass

from ._layer import Layer

NOTHING_FOR_FP8 = "changes nothing, since no layer has MXFP4 weights with 16-bit activations"


@dataclass(frozen=True)
class Preferences:
    accumulate: str | None
    """For the op `mxfp4`. None leaves each layer as it is."""
    fp8_activations: bool

    def apply(self, layer: Layer) -> bool:
        """Returns whether the layer changed over to FP8 activations."""
        if layer.op == "mxfp4" and self.accumulate is not None:
            layer.accumulate = self.accumulate
        if not self.fp8_activations or layer.op != "mxfp4-w4a16":
            return False
        layer.op, layer.rule = "mxfp4-w4a8", "token"
        return True
