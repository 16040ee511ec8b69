"""Labelled activations in, a ProbeSet out. This package knows no model and no world."""

from probes.activations import Activations
from probes.fitting import fit
from probes.probe_set import ProbeSet

__all__ = ["Activations", "ProbeSet", "fit"]
