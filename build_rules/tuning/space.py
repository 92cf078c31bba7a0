"""What decides, beside a model's shapes, which schedules its kernels have."""

from msgspec import Struct

from build_rules.project.schema import Preference


class Space(Struct, frozen=True):
    board: str
    backend: str
    isa: str
    cpu: str = ""  # Only a Linux board has one.
    prefer: Preference = "speed"
