"""The bill of materials, in CycloneDX 1.6."""

import hashlib
import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from cyclonedx.contrib.license.factories import LicenseFactory
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.tool import ToolRepository
from cyclonedx.output.json import JsonV1Dot6
from msgspec import Struct
from packageurl import PackageURL

from build_rules.base.json_file import json_bytes
from build_rules.deliver.release.libraries import Library
from build_rules.deliver.release.manifest import Manifest
from build_rules.deliver.release.pins import PLUGIN, plugin_version

FILE = "sbom.cdx.json"


class ModelPart(Struct, frozen=True):
    name: str
    source: str
    sha256: str  # Of the source file. If the source is a folder, of the file that it was exported to.
    facts: dict[str, str]


def text_of(manifest: Manifest, models: Sequence[ModelPart], libraries: Sequence[Library]) -> bytes:
    """Return the SBOM. `manifest` lists the artifacts that were built, which do not include the SBOM yet."""
    firmware = Component(
        type=ComponentType.FIRMWARE,
        name=manifest.target,
        version=manifest.version,
        bom_ref="firmware",
        properties=_properties(board=manifest.board, commit=manifest.git.commit if manifest.git else None),
        components=[
            Component(type=ComponentType.FILE, name=each.path, bom_ref=f"file:{each.path}", hashes=_hashes(each.sha256))
            for each in manifest.artifacts
        ],
    )
    runtime = Library(f"{PLUGIN}-runtime", plugin_version(), "Apache-2.0", linked="statically")
    parts = [*map(_model, models), *map(_library, [runtime, *libraries])]
    tools = [
        Component(
            type=ComponentType.APPLICATION,
            name=pin.name,
            version=pin.version or None,
            bom_ref=f"tool:{number}",
            hashes=_hashes(pin.sha256),
        )
        for number, pin in enumerate(manifest.tools)
    ]
    bom = Bom(
        # By default the serial number is random, and the release would not be reproducible.
        serial_number=uuid.uuid5(uuid.NAMESPACE_OID, hashlib.sha256(json_bytes(manifest)).hexdigest()),
        metadata=BomMetaData(
            timestamp=datetime.fromtimestamp(manifest.time, UTC),
            component=firmware,
            tools=ToolRepository(components=tools),
        ),
        components=parts,
    )
    bom.register_dependency(firmware, parts)
    return f"{JsonV1Dot6(bom).output_as_string(indent=2)}\n".encode()


def _model(model: ModelPart) -> Component:
    return Component(
        type=ComponentType.MACHINE_LEARNING_MODEL,
        name=model.name,
        bom_ref=f"model:{model.name}",
        hashes=_hashes(model.sha256),
        properties=_properties(source=model.source, **model.facts),
    )


def _library(library: Library) -> Component:
    distribution, _, version = library.wheel.partition("==")
    known = library.licence not in ("", "NOASSERTION")
    return Component(
        type=ComponentType.LIBRARY,
        name=library.name,
        version=library.version or None,
        bom_ref=f"library:{library.name}:{library.archive}".rstrip(":"),
        purl=PackageURL(type="pypi", name=distribution, version=version) if distribution else None,
        licenses=[LicenseFactory().make_from_string(library.licence)] if known else [],
        hashes=_hashes(library.sha256),
        properties=_properties(linked=library.linked, package=library.package, archive=library.archive),
    )


def _hashes(digest: str) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=digest)] if digest else []


def _properties(**values: str | None) -> Iterable[Property]:
    return [Property(name=f"{PLUGIN}:{name}", value=value) for name, value in values.items() if value]
