"""A model that is compiled for a Cambricon card."""

from pathlib import Path

from build_rules.project.formats import TORCH_CODE
from build_rules.project.model import Model


class CardModel(Model, frozen=True, kw_only=True):
    """The deployed file is an offline model: Cambricon's name for a model compiled for one kind of card."""

    @property
    def has_reference(self) -> bool:
        """Whether this machine can run the source. Offline models and Caffe models need the vendor's card or tools."""
        return self.format is TORCH_CODE

    @property
    def description(self) -> Path:
        """The offline model's inputs and outputs: see OfflineModel in backends/cambricon/interface.py."""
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
