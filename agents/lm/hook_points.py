"""Where a decoder's sites lie: several of them share the tensor at one hook."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from agents.sites import Site, require_sites

Ints = NDArray[np.int64]


class Points:
    """A point is a layer and a kind of site. Points are numbered in running order."""

    def __init__(self, sites: Mapping[str, Site]) -> None:
        self.sites = sites
        self.places = list(dict.fromkeys((site.layer, site.kind) for site in sites.values()))
        numbers = {place: number for number, place in enumerate(self.places)}
        self.of = {name: numbers[site.layer, site.kind] for name, site in sites.items()}
        self.widths = [0] * len(self.places)
        for name, site in sites.items():
            self.widths[self.of[name]] += site.width

    def grouped(self, names: Iterable[str]) -> dict[int, list[Site]]:
        """These sites by their point, in running order."""
        require_sites(self.sites, names := list(names))
        by_point = defaultdict(list)
        for name in names:
            by_point[self.of[name]].append(self.sites[name])
        return dict(sorted(by_point.items()))

    def columns(self, names: Iterable[str], starts: Mapping[int, int]) -> Ints:
        """The columns of these sites, in an array where each point has its column of `starts`."""
        sites = [self.sites[name] for name in names]
        widths = np.array([site.width for site in sites])
        first = [starts[self.of[site.name]] + site.index * site.width for site in sites]
        return np.arange(widths.sum()) + np.repeat(first - (widths.cumsum() - widths), widths)
