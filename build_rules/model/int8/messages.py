"""Words the findings of `int8:M`: a summary, and warnings that name the layers and the setting to try."""

from collections.abc import Iterator, Sequence

from build_rules.base.errors import EdgeError
from build_rules.model.int8.findings import Comparison, Findings, LayerError, Widening
from build_rules.model.quantise.outcome import Outcome
from build_rules.project.schema import Quantise

_OUTPUTS_SHOWN, _LAYERS_SHOWN, _CULPRITS_SHOWN = 6, 20, 3
_LEAST_AGREEMENT, _LEAST_AGREEMENT_IF_ACCURATE, _MOST_ACCURACY_LOST = 0.95, 0.9, 0.01
_FEWEST_CHANGES = 3  # One or two samples may lie on the border between two classes.
_HARMLESS_ERROR = 0.02  # Of an output's signal. So small an error changes the top class only where there is a tie.


def summary(findings: Findings, settings: Quantise) -> Iterator[str]:
    steps = f", with {_listed(findings.steps)}" if findings.steps else ""
    yield f"calibrated on {findings.calibration_samples} samples{steps}"
    if comparison := findings.comparison:
        yield from _comparison(comparison)
    if findings.int16:
        yield from _widening(findings.int16, findings.layers, names_layers=settings.int16 != "all")
    elif settings.int16 == "auto":
        yield 'int16 = "auto" widened no layer'


def _widening(widening: Widening, layers: Sequence[LayerError], *, names_layers: bool) -> Iterator[str]:
    wide = sorted((layer for layer in layers if layer.bits == 16), key=lambda layer: -(layer.noise_share or 0))
    noise = sum(layer.noise_share or 0 for layer in wide)
    yield f"int16 in {len(wide)} of {len(layers)} layers removes {noise:.0%} of the activations' rounding noise"
    if names_layers:
        yield from (
            f'  {layer.noise_share or 0:6.1%}  {layer.operator} "{layer.name}"' for layer in wide[:_LAYERS_SHOWN]
        )
        if rest := wide[_LAYERS_SHOWN:]:
            yield f"  {sum(layer.noise_share or 0 for layer in rest):6.1%}  {len(rest)} more, which the report lists"
    now, before = widening.estimate, widening.estimate_in_int8
    yield f"{widening.macs_share:.0%} of the multiply-accumulates read or write int16"
    yield (
        f"estimated cost: {now.instructions / max(before.instructions, 1) - 1:.0%} more instructions, and"
        f" {now.ram_bytes:,} bytes of RAM for tensors in place of {before.ram_bytes:,}"
    )
    yield "that is for a plain 32-bit CPU; a chip with DSP or vector kernels loses more, which verify counts"


def _comparison(comparison: Comparison) -> Iterator[str]:
    parts = []
    if comparison.accuracy is not None:
        parts.append(f"accuracy {comparison.float_accuracy:.1%} in float32, {comparison.accuracy:.1%} quantised")
    if comparison.top1_agreement is not None:
        parts.append(f"top-1 agreement {comparison.top1_agreement:.1%}")
    yield f"against the float model, on {comparison.samples} {comparison.data} samples: {'; '.join(parts)}".strip()
    for output in sorted(comparison.outputs, key=lambda each: (not each.lost, -each.relative_error))[:_OUTPUTS_SHOWN]:
        if output.lost:
            yield f"  {output.loss()}"
        else:
            share, most = output.relative_error, output.max_abs_error
            yield f'  the output "{output.name}" is off by {share:.1%} of its signal, and by {most:.3g} at most'


def warnings(
    findings: Findings, on_calibration: Comparison, outcome: Outcome, settings: Quantise, file: str
) -> Iterator[str]:
    """`file` is the model's TOML file."""
    assert findings.comparison
    joins = [join for join in outcome.joins if join.is_lost]
    for join in joins:
        what = (
            f'the concatenation "{join.name}" joins values of {join.small[0]:.3g} to {join.small[1]:.3g} with others'
            f' of {join.whole[0]:.3g} to {join.whole[1]:.3g}, and the int8 output "{join.output}" cannot hold both'
        )
        key = 'int16 = "auto"' if settings.outputs is None and settings.int16 == "none" else 'outputs = "int16"'
        fix = f"set {key} under [quantise] in {file}, which makes that output int16; or make each part an output"
        yield str(EdgeError(what, fix=fix))
    changed = _changed_classes(findings.comparison)
    if not changed and findings.comparison.data != "test":  # The held-out samples may be too few to show it.
        changed = _changed_classes(on_calibration)
    losses = list(filter(None, [changed, *(output.loss() for output in findings.comparison.outputs)]))
    # If a join is lost, its noise hides that of all other layers, so it must be mended first.
    if losses and not joins:
        details = filter(None, [*losses[1:_OUTPUTS_SHOWN], _culprits(findings.layers)])
        fix = "; and ".join(better_types(outcome, settings, file)) or advice(outcome, settings, file)
        yield str(EdgeError(losses[0], details=details, fix=fix))


def better_types(outcome: Outcome, settings: Quantise, file: str) -> list[str]:
    """Return the settings that would give the firmware better inputs or outputs. A lost join has its own warning."""
    named = {join.output for join in outcome.joins if join.is_lost}
    return [
        f'set {key} = "auto" under [quantise] in {file}, which makes {_listed(types)}'
        for key, ports in (("inputs", outcome.better_inputs), ("outputs", outcome.better_outputs))
        if (types := [f'"{name}" {dtype}' for name, dtype in ports.items() if name not in named])
        if getattr(settings, key) is None
    ]


def _changed_classes(comparison: Comparison) -> str:
    agreement, accuracy, count = comparison.top1_agreement, comparison.accuracy, comparison.samples
    drop = (comparison.float_accuracy or 0) - (accuracy or 0)
    if drop > _MOST_ACCURACY_LOST and round(drop * count) >= _FEWEST_CHANGES:
        return f"quantisation lowers the accuracy from {comparison.float_accuracy:.1%} to {accuracy:.1%}"
    if (
        agreement is not None
        and agreement < (_LEAST_AGREEMENT if accuracy is None else _LEAST_AGREEMENT_IF_ACCURATE)
        and (changes := round((1 - agreement) * count)) >= _FEWEST_CHANGES
        and any(output.relative_error > _HARMLESS_ERROR for output in comparison.outputs)
    ):
        return f"quantisation changes the top class of {changes} of {count} {comparison.data} samples"
    return ""


def _culprits(layers: Sequence[LayerError]) -> str:
    """Name the 8-bit layers that make the most noise. If they are not ranked, name those where the error grows most."""
    if ranked := [layer for layer in layers if layer.bits == 8 and layer.noise_share]:
        worst = sorted(ranked, key=lambda layer: -(layer.noise_share or 0))[:_CULPRITS_SHOWN]
        left = sum(layer.noise_share or 0 for layer in ranked)
        names = [f'{layer.operator} "{layer.name}" ({(layer.noise_share or 0) / left:.0%})' for layer in worst]
        return f"the 8-bit layers that make most of the rounding noise are {_listed(names)}"
    errors = [layer.error or 0 for layer in layers]
    growth = sorted(range(len(layers)), key=lambda at: (errors[at - 1] if at else 0) - errors[at])[:_CULPRITS_SHOWN]
    names = [f'{layers[at].operator} "{layers[at].name}" (to {errors[at]:.0%})' for at in growth]
    return f"the error grows most at {_listed(names)}" if names else ""


def advice(outcome: Outcome, settings: Quantise, file: str) -> str:
    """Return the next thing to try."""
    last_resort = 'calibrate on more samples like the real ones and with no outliers, or use precision = "float32"'
    scales = {scale.name: scale for scale in outcome.network.scales} if outcome.network else {}
    narrow = [layer for layer in outcome.layers if not layer.is_wide and scales[layer.name].may_widen]
    if not narrow:
        return last_resort
    if port := scales[max(narrow, key=lambda layer: layer.noise_share).name].port:
        return f'set {port}s = "int16" under [quantise] in {file}; or {last_resort}'
    if settings.int16 == "all":
        return last_resort
    if settings.int16 == "none":
        return f'set int16 = "auto" under [quantise] in {file}; or {last_resort}'
    change = 'raise max_int16_macs, or set int16 = "all",' if settings.int16 == "auto" else "add those layers to int16"
    return f"{change} under [quantise] in {file}; or {last_resort}"


def _listed(items: Sequence[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
