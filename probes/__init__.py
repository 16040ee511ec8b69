"""Labelled activations in, a ProbeSet out. This package knows no model and no world."""

from typing import TYPE_CHECKING

from relay_env.importing import on_first_use

if TYPE_CHECKING:
    from probes.activations import Activations
    from probes.fitting import fit
    from probes.probe_set import ProbeSet
else:  # these need scikit-learn
    __getattr__ = on_first_use(
        Activations="probes.activations:Activations",
        ProbeSet="probes.probe_set:ProbeSet",
        fit="probes.fitting:fit",
    )

__all__ = ["Activations", "ProbeSet", "fit"]
