"""A model as a Cambricon target has it."""

from pathlib import Path

from build_rules.project.formats import TORCH_CODE
from build_rules.project.model import Model


class CardModel(Model, frozen=True, kw_only=True):
    """Its offline model is compiled for one card, so that and its answers belong to the target."""

    @property
    def has_reference(self) -> bool:
        """Nothing but a card runs an offline model, and nothing but the vendor's Caffe runs that Caffe's layers."""
        return self.format is TORCH_CODE

    @property
    def description(self) -> Path:
        """See backends.cambricon.interface.OfflineModel."""
        return self.deployed.with_suffix(".cambricon.json")

    @property
    def signature(self) -> Path:
        return self.deployed.with_suffix(".signature.json")

    @property
    def exported(self) -> Path:
        return super().exported if self.has_reference else self.signature

    @property
    def source_answers(self) -> Path:
        return self.expected
