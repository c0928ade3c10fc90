"""What every source of images becomes, and the one way in which that is split."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from evo_nas.data.images import PARTS, ImageSet, PixelFile, Splits
from evo_nas.data.preparation import Preparation
from evo_nas.data.splits import held_out
from evo_nas.errors import InputError, counted, printable, suggestion

LEFT_OUT = "left out"


@dataclass(frozen=True)
class Listing:
    """An entry in each array for each of the `rows` of `pixels`. A label of -1 is none.

    `given` is the part that the source puts an image in. Images with equal `copies` show the
    same thing, and those with equal `groups` are held out together: copies, or those that the
    user named alike. The sides of a `published` data set stay as others have them.
    """

    pixels: Tensor | PixelFile
    rows: np.ndarray
    labels: np.ndarray
    classes: list[str]
    given: np.ndarray
    copies: np.ndarray
    groups: np.ndarray
    fingerprints: np.ndarray | None
    checksums: np.ndarray
    preparation: Preparation
    pixel_range: tuple[float, float] = (0.0, 255.0)
    names: list[str] = field(default_factory=list)
    published: bool = False

    @property
    def images(self) -> ImageSet:
        return ImageSet(self.pixels, torch.from_numpy(self.labels), torch.from_numpy(self.rows))

    def by_row(self, values: np.ndarray) -> np.ndarray:
        spread = np.zeros((self.pixels.shape[0], *values.shape[1:]), values.dtype)
        spread[self.rows] = values
        return spread


def _leave_out_leaks(listing: Listing, parts: np.ndarray) -> None:
    """What lies on several sides stays on the one that is tested last."""
    for later, earlier in (("test", PARTS[:2]), ("validation", PARTS[:1])):
        for keys in (listing.copies, listing.groups):
            parts[np.isin(parts, earlier) & np.isin(keys, keys[parts == later])] = LEFT_OUT


def assign(
    listing: Listing, strata: np.ndarray, fractions: dict[str, float], seed: int
) -> np.ndarray:
    """Each image's part. A part in `fractions` that the source lacks is taken from training."""
    parts = listing.given.astype("U10")
    if not listing.published:
        _leave_out_leaks(listing, parts)
    for name, fraction in fractions.items():
        if (parts == name).any():
            continue
        pool = np.flatnonzero(parts == "train")
        held = held_out(listing.groups[pool], strata[pool], fraction, seed, name)
        if held.sum() < 2:
            groups = len(np.unique(listing.groups[pool]))
            advice = (
                f" and {counted(groups, 'group')} that must stay whole, by data.group or as near "
                "copies (data.near_copies=false joins only exact ones)"
            )
            raise InputError(
                f"too few images for a {name} set: {len(pool)} are left to split, in "
                f"{len(np.unique(strata[pool]))} classes{advice * (groups < len(pool))}"
            )
        parts[pool[held]] = name
    # Copies under different names of groups do not join those, or one blank frame would join all.
    if not listing.published:
        _leave_out_leaks(listing, parts)
    if count := int((parts == LEFT_OUT).sum()):
        print(
            f"Leaving out {counted(count, 'image')} with a copy, a near copy or another of their "
            "group in the validation or test set."
        )
    return parts


def _check(listing: Listing, parts: np.ndarray) -> None:
    trained = {listing.classes[label] for label in np.unique(listing.labels[parts == "train"])}
    if absent := [name for name in listing.classes if name not in trained]:
        hint = suggestion(absent[0], trained)
        raise InputError(
            printable(
                f"there are no training images of {', '.join(absent)}, other than any copies of "
                f"validation or test images{hint}"
            )
        )
    if (parts == "validation").sum() == 1:
        raise InputError("there is one validation image; give more, or none")


def split(listing: Listing, fractions: dict[str, float], seed: int) -> Splits:
    _check(listing, listing.given)
    parts = assign(listing, listing.labels, fractions, seed)
    _check(listing, parts)
    if len(untested := np.setdiff1d(listing.labels, listing.labels[parts == "test"])):
        names = ", ".join(listing.classes[label] for label in untested[:10])
        print(f"The test set has no image of {printable(names)}{', ...' * (len(untested) > 10)}.")
    train, validation, test = (
        listing.images.subset(torch.from_numpy(np.flatnonzero(parts == name))) for name in PARTS
    )
    return Splits(
        train,
        validation,
        test,
        listing.classes,
        listing.pixel_range,
        listing.by_row(np.array(listing.names, object)).tolist() if listing.names else [],
        listing.by_row(listing.checksums),
        listing.preparation,
        listing.by_row(listing.groups),
        None if listing.fingerprints is None else listing.by_row(listing.fingerprints),
    )
