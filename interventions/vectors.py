"""Steering vectors that were made elsewhere, as a probe set. Nothing is ever unpickled."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file

from agents import Agent
from agents.protocol import Vector, identity_of
from agents.sites import require_sites
from probes.probe_set import OUTSIDE, Probe, ProbeSet, Reader
from relay_env import InputError

_LAYER = re.compile(r"(?:(?:model\.)?layers?[._]?)?([0-9]+)")


def read_vectors(path: Path, sites: Sequence[str] = ()) -> dict[str, Vector]:
    """A file's vectors by site. A layer stands for its output, `residual.L`.

    Args:
        path: A safetensors or .npz file, whose keys are sites such as `head.3.1`, or layers such as
            `12` or `layers.12`. Or an .npy file, with a row for each layer.
        sites: Where the vectors of an .npy file go instead: a site for each row. Other files name
            their own.
    """
    arrays = _arrays(path)
    if isinstance(arrays, np.ndarray):
        if not sites and arrays.ndim < 2:
            raise InputError(f"{path} holds one vector; name its site, as in --sites residual.12")
        rows = np.atleast_2d(arrays)
        if sites and len(set(sites)) != len(rows):
            raise InputError(f"{path} has {len(rows)} vectors, so --sites needs as many sites")
        arrays = dict(zip(sites or map(str, range(len(rows))), rows, strict=True))
    vectors = {}
    for key, array in arrays.items():
        site = f"residual.{int(layer[1])}" if (layer := _LAYER.fullmatch(key)) else key
        if site in vectors:
            raise InputError(f"{path} has two vectors for {site}")
        if array.dtype.kind not in "fiu" or array.size != max(array.shape, default=0):
            raise InputError(f"{key} in {path} is no vector: it is {array.dtype} {array.shape}")
        with np.errstate(over="ignore"):
            vectors[site] = array.ravel().astype(np.float32)
        if not np.isfinite(vectors[site]).all():
            raise InputError(f"{key} in {path} is not finite")
    if not any(vector.any() for vector in vectors.values()):
        raise InputError(f"{path} holds no vector other than zero")
    return vectors


def _arrays(path: Path) -> Any:
    """One array, or several by name."""
    if path.suffix not in (".safetensors", ".npz", ".npy"):
        raise InputError(
            f"vectors must be in a .safetensors, .npz or .npy file, and {path} is none. A pickle, "
            "such as a .pt file, can run code: convert it with safetensors.torch.save_file"
        )
    try:
        if path.suffix == ".safetensors":
            return {key: tensor.double().numpy() for key, tensor in load_file(path).items()}
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile, SafetensorError) as error:
        raise InputError(f"cannot read vectors from {path}: {error}") from None


def as_probe_set(agent: Agent, vectors: Mapping[str, Vector]) -> ProbeSet:
    """A set under which `interventions.add(probes, 1)` adds just these vectors.

    The agent's other sites of their kind hold them too, in turn, so that `random_sites` adds the
    same vectors elsewhere. A wrong site or width is refused.
    """
    require_sites(agent.sites, vectors)
    for name, vector in vectors.items():
        if len(vector) != (width := agent.sites[name].width):
            raise InputError(
                f"site {name} has width {width}, and its vector has {len(vector)} numbers; it may "
                "be made for another model, or for another kind of site"
            )
    given = {name: vector for name, vector in vectors.items() if vector.any()}
    placed = dict(given)
    for shape in dict.fromkeys((agent.sites[name].kind, len(given[name])) for name in given):
        alike = [name for name, site in agent.sites.items() if (site.kind, site.width) == shape]
        others = (name for name in alike if name not in given)
        placed |= zip(others, cycle(given[name] for name in alike if name in given))
    probes = {}
    for name, vector in placed.items():
        length, unscored = float(np.linalg.norm(vector.astype(np.float64))), (math.nan,) * 3
        layer = agent.sites[name].layer
        probes[name] = Probe(vector / length, np.zeros_like(vector), layer, length, 0.0, *unscored)
    source = {**identity_of(agent), "method": OUTSIDE, "kind": agent.sites[next(iter(given))].kind}
    return ProbeSet(probes, tuple(given), Reader((), np.zeros(0, np.float32), 0.0), {}, source)
