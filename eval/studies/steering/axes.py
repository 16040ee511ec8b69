"""Which probes a steering run uses: their axes, and the sites among theirs."""

from collections.abc import Sequence
from pathlib import Path

from eval.core.methods.options import span
from eval.core.methods.probing import Axes
from eval.studies.steering.options import SiteOptions
from probes import ProbeSet
from probes.classes import require_one_direction, toward
from probes.probe_set import FILE_NAME
from probes.selection import selected
from relay_env.errors import InputError, require_known
from relay_runs.files import user_path
from relay_runs.nesting import run_at
from relay_runs.sheets import slug, unique

_FOLDER = "probes"


def load_axes(path: Path, options: SiteOptions) -> Axes:
    """From a probe set's file or folder, from a CARD run, or from an earlier steering run."""
    path = user_path(path)
    run = run_at(path)
    if run and run.config["command"] == "card":
        suffix = f"-{run.options['probe_seeds'][0]}.safetensors"
    elif options.axis and (path / _FOLDER).is_dir():
        suffix = ".safetensors"
    else:
        return _by_class(narrowed(ProbeSet.load(path), options), options.axis)
    files = {f.name.removesuffix(suffix): f for f in sorted(path.glob(f"{_FOLDER}/*{suffix}"))}
    if not files:
        raise InputError(f"{path} has no probes by axis; name the folder of a model's `relay card`")
    for axis in (axes := dict.fromkeys(options.axis or ["belief"])):
        require_known(f"an axis of {path}", axis, files)
    return {axis: narrowed(ProbeSet.load(files[axis]), options) for axis in axes}


def _by_class(probes: ProbeSet, names: Sequence[str]) -> Axes:
    """Each class that is named is an axis. Of two classes the second is by default."""
    classes = probes.source.get("classes") or []
    if names and not classes:
        raise InputError("--axis needs probes for a label with options, or a run of `relay card`")
    if not names:
        require_one_direction(probes)
        is_turned = not classes or "toward" in probes.source
        return {None: probes if is_turned else toward(probes, classes[-1])}
    axes: dict[str | None, ProbeSet] = {}
    for name in dict.fromkeys(names):  # an axis also names files
        axes[unique(slug(name), list(map(str, axes)))] = toward(probes, name)
    return axes


def save_axes(folder: Path, axes: Axes) -> None:
    """The first is also the folder's own probe set."""
    next(iter(axes.values())).save(folder / FILE_NAME)
    for axis in filter(None, axes):
        axes[axis].save(folder / _FOLDER / f"{axis}.safetensors")


def stored_axes(folder: Path, names: list[str]) -> Axes:
    axes: Axes = {axis: ProbeSet.load(folder / _FOLDER / f"{axis}.safetensors") for axis in names}
    return axes or {None: ProbeSet.load(folder)}


def narrowed(probes: ProbeSet, options: SiteOptions) -> ProbeSet:
    """The probes, with those sites on top that the options allow."""
    if not (options.sites or options.layers or options.top):
        return probes
    if probes.learned:
        raise InputError("a write has its own sites; leave out --sites, --layers and --top")
    return selected(probes, options.sites, span("--layers", options.layers or ":"), options.top)
