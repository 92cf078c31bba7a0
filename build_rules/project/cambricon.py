"""A model as a Cambricon target has it."""

from pathlib import Path

from msgspec.structs import asdict

from build_rules.project.document import Document
from build_rules.project.formats import CAFFE, CAMBRICON, TORCH_CODE
from build_rules.project.model import BUILD, Model

CARD_FORMATS = (TORCH_CODE, CAFFE, CAMBRICON)  # Those that can become an offline model.


class CardModel(Model, frozen=True, kw_only=True):
    """Its offline model is compiled for one card, so that and its answers belong to the target."""

    target: str

    @property
    def has_reference(self) -> bool:
        """Nothing but a card runs an offline model, and nothing but the vendor's Caffe runs that Caffe's layers."""
        return self.format is TORCH_CODE

    @property
    def deployed(self) -> Path:
        return BUILD / self.target / f"{self.name}.cambricon"

    @property
    def description(self) -> Path:
        """See backends.cambricon.interface.OfflineModel."""
        return BUILD / self.target / f"{self.name}.cambricon.json"

    @property
    def signature(self) -> Path:
        return BUILD / self.target / f"{self.name}.signature.json"

    @property
    def exported(self) -> Path:
        return super().exported if self.has_reference else self.signature

    @property
    def source_answers(self) -> Path:
        return self.expected

    @property
    def variant(self) -> str:
        return f":{self.target}"

    def _answers(self, stem: str, suffix: str = "") -> Path:
        return BUILD / self.target / stem / f"{self.name}{suffix}"


def for_card(document: Document, model: Model) -> CardModel:
    """`document` is the target's file."""
    if model.format not in CARD_FORMATS:
        what = f'Cambricon\'s compiler cannot read "{model.name}", which is {model.source.path.name}'
        fix = 'give source = "net.py:build" with `weights`, a Caffe .prototxt, or a .cambricon with its twins file'
        raise document.error(("models",), what, fix)
    return CardModel(**asdict(model), target=document.path.stem)
