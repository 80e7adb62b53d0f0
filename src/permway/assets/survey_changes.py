"""The changes between two asset surveys."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from permway.arrays import FloatArray, IndexArray
from permway.assets.inventory import Comparison, Inventory, create_change, describe_pairing
from permway.assets.pairing import get_class_key, pair_assets
from permway.survey.asset_records import COUNTED_STATUSES, Asset, AssetChange
from permway.survey.records import Notice

type Role = Literal["old", "new"]  # also the keyword of compare_assets, and the code of a fact


def compare_inventories(old: Inventory, new: Inventory) -> Comparison:
    pairing = pair_assets(old.assets, new.assets, new.grid)
    changes = [
        *_iter_unpaired_changes("old", old, new, pairing.old_indices, pairing.offset_m),
        *_iter_unpaired_changes("new", new, old, pairing.new_indices, -pairing.offset_m),
    ]
    notices = []
    pairs = zip(pairing.old_indices, pairing.new_indices, pairing.residuals_m, strict=True)
    for old_index, new_index, residual_m in pairs:
        old_asset, new_asset = old.assets[old_index], new.assets[new_index]
        if old_asset.status in COUNTED_STATUSES or new_asset.status in COUNTED_STATUSES:
            changes.append(change := _compare_pair(old_asset, new_asset, residual_m))
            if old_asset.status == "rejected" or change.old_class:
                code = "rejected_before" if old_asset.status == "rejected" else "class_differs"
                notices.append(Notice(code, f"{new_asset.class_name} {new_asset.id}", change.remark))
    return Comparison(changes, pairing.offset_m, [*describe_pairing(pairing), *notices])


def _compare_pair(old: Asset, new: Asset, residual_m: FloatArray) -> AssetChange:
    """At least one of the two is counted. `residual_m` is (2,)."""
    if new.status == "rejected":
        change = create_change("missing", old, "Detected again, but rejected in the review of the new survey.")
    else:
        remarks = [
            f"Doubtful in the {role} survey."
            for role, asset in (("old", old), ("new", new))
            if asset.status == "doubtful"
        ]
        if old.status == "rejected":
            remarks.append("It was rejected last time, in the review of the old survey, and is detected again.")
        if has_other_class := get_class_key(old.class_name) != get_class_key(new.class_name):
            remarks.append(f"Its class differs: {old.class_name} in the old survey, {new.class_name} in the new one.")
        east_m, north_m = residual_m.round(2).tolist()
        change = replace(
            create_change("unchanged", new, " ".join(remarks)),
            old_class=old.class_name if has_other_class else "",
            residual_m=round(float(np.linalg.norm(residual_m)), 2),
            residual_east_m=east_m,
            residual_north_m=north_m,
        )
    return replace(
        change, old_id=str(old.id), new_id=str(new.id), old_image_name=old.image_name, new_image_name=new.image_name
    )


def _iter_unpaired_changes(
    role: Role, source: Inventory, other: Inventory, paired_indices: IndexArray, offset_m: FloatArray
) -> Iterator[AssetChange]:
    """Yield the counted assets that only `source` has. `offset_m` (2,) leads from `source` to `other`."""
    indices = np.setdiff1d(np.arange(len(source.assets)), paired_indices)
    other_name = "new survey" if role == "old" else "old survey"
    for index, view_count in zip(
        indices, other.count_views(source.points.positions_m[indices] + offset_m), strict=True
    ):
        if (asset := source.assets[index]).status not in COUNTED_STATUSES:
            continue
        if reason := other.area.explain_no_coverage(asset.class_name, view_count, other_name):
            change = create_change("not_covered", asset, reason)
        else:
            remark = f"Not in any of the {view_count} photos of this place in the {other_name}."
            change = create_change("missing" if role == "old" else "new", asset, remark)
        if role == "old":
            yield replace(change, old_id=str(asset.id), old_image_name=asset.image_name)
        else:
            yield replace(change, new_id=str(asset.id), new_image_name=asset.image_name)
