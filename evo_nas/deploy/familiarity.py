"""Whether an image is like those that a model learned from.

A network ignores what it never needed, and often gives noise the features of an ordinary image. So
an image is judged by three views: those features, its colours and its texture.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

type Views = Sequence[Tensor]

_MOST_AXES, _IMAGES_AN_AXIS = 96, 8
_SCALES, _PATCHES, _FAINTEST = 4, 16, 0.1 / 255
_SHARE_REFUSED = 0.04
# Where that share would lie if the distances were log-normal.
_LIMIT_FROM_FEW = 3.0


def _colours(maps: Tensor) -> Tensor:
    patches = F.adaptive_avg_pool2d(maps, _PATCHES).flatten(2)
    return torch.cat(list(patches.quantile(torch.tensor([0.1, 0.9]), 2)), 1)


def _texture(maps: Tensor) -> Tensor:
    """The contrast at several scales, beside the mean colour that it goes with."""
    means, amounts = maps.mean((2, 3)), [maps.std((2, 3), correction=0)]
    for _ in range(_SCALES):
        if min(maps.shape[2:]) < 2:
            break
        steps = maps.diff(dim=2)[..., 1:].abs() + maps.diff(dim=3)[:, :, 1:].abs()
        grey = steps[:, :1].flatten(2)
        amounts += [steps.mean((2, 3)), grey.square().mean(2).sqrt(), grey.median(2).values]
        maps = F.avg_pool2d(maps, 2)
    return torch.cat([4 * means, (torch.cat(amounts, 1) + _FAINTEST).log()], 1)


def views(images: Tensor, features: Tensor) -> Views:
    """Of (N, C, H, W) images in [0, 1], and the inputs of the last layer."""
    images = images.float().cpu().contiguous()
    grey = images.mean(1, keepdim=True)
    maps = torch.cat([grey, images[:, 1:] - grey], 1)
    return F.normalize(features.flatten(1).float()).cpu(), _colours(maps), _texture(maps)


@dataclass(frozen=True)
class Region:
    """Where training images lie in one view: near the `anchors`, in units of their `spreads`.

    The last spread is that of all directions but the `axes`. The log distances of held-out images
    have a `usual` value and a `deviation`.
    """

    centre: Tensor
    axes: Tensor
    spreads: Tensor
    anchors: Tensor
    usual: float = 0.0
    deviation: float = 1.0

    def _placed(self, points: Tensor) -> Tensor:
        along = (points - self.centre) @ self.axes
        beside = (points - self.centre - along @ self.axes.T).norm(dim=1, keepdim=True)
        return torch.cat([along, beside], 1) / self.spreads

    def strangeness(self, points: Tensor) -> Tensor:
        distances = torch.cdist(self._placed(points), self.anchors.float()).amin(1)
        return ((distances + 0.1).log() - self.usual) / self.deviation

    @classmethod
    def fit(cls, trained: Tensor, held: Tensor) -> Region:
        centre, count = trained.mean(0), max(1, min(_MOST_AXES, len(trained) // _IMAGES_AN_AXIS))
        _, values, axes = torch.linalg.svd(trained - centre, full_matrices=False)
        variances = values**2 / len(trained)
        spreads = torch.cat([variances[:count], variances[count:].sum()[None] / count])
        spreads = (spreads + 1e-3 * variances.mean() + 1e-8).sqrt()
        region = cls(centre, axes[:count].T.clone(), spreads, torch.empty(0))
        region = replace(region, anchors=region._placed(trained).half())
        logs = region.strangeness(held)
        deviation = max(0.1, logs.std(correction=0).item())
        return replace(region, usual=logs.median().item(), deviation=deviation)


@dataclass(frozen=True)
class Familiarity:
    regions: list[Region]
    limit: float = 0.0

    def _strangeness(self, images: Views) -> Tensor:
        each = list(map(Region.strangeness, self.regions, images, strict=True))
        return torch.stack(each).relu().norm(dim=0)

    def refuses(self, images: Views) -> Tensor:
        return self._strangeness(images) > self.limit

    @classmethod
    def fit(cls, trained: Views, held: Views) -> Familiarity:
        regions = list(map(Region.fit, trained, held, strict=True))
        scores = cls(regions)._strangeness(held).sort(descending=True).values.tolist()
        rank = int(_SHARE_REFUSED * (len(scores) + 1))
        return cls(regions, 1e-3 + (scores[rank - 1] if rank else max(scores[0], _LIMIT_FROM_FEW)))

    def to_stored(self) -> dict[str, Any]:
        return {"regions": [vars(region) for region in self.regions], "limit": self.limit}

    @classmethod
    def from_stored(cls, content: dict[str, Any]) -> Familiarity:
        return cls([Region(**each) for each in content["regions"]], content["limit"])
