"""The tables of survey.sqlite: those of format 1, and the migration to each later format.

To store a new field or record class, append a step to the newest migration if that format is unreleased, and
otherwise start the next one. A released format is never edited.
"""

import sqlite3
from dataclasses import dataclass

INDEXED_COLUMNS = ("id", "name", "asset_id", "photo_id", "defect_id", "step")


@dataclass(frozen=True)
class AddTable:
    table_name: str
    column_names: str  # separated by spaces


@dataclass(frozen=True)
class AddColumn:
    table_name: str
    column_name: str
    value_sql: str = "NULL"  # the value in existing rows, as an SQL expression of their other columns


FORMAT_1 = (
    AddTable("survey", "kind title created permway_version"),
    AddTable("fact", "name value headline"),
    AddTable("notice", "subject message"),
    AddTable("picture", "name data"),
    AddTable("decision", "subject_id action value made"),
    AddTable(
        "photo",
        "id name width_px height_px latitude longitude altitude_m above_takeoff_m yaw_deg pitch_deg roll_deg "
        "focal_px centre_px distortion position_accuracy_m time_s looked_at",
    ),
    AddTable("photo_folder", "path"),
    AddTable(
        "sighting",
        "id photo_id class_name confidence left_px top_px right_px bottom_px asset_id picture picture_box_px",
    ),
    AddTable(
        "asset",
        "id class_name latitude longitude uncertainty_m sightings status confidence method height_m easting_m "
        "northing_m side offset_m distance_m chainage part_of picture note altitude_m remark gap_m detected_class "
        "detected_status",
    ),
    AddTable("footprint", "photo_id latitudes longitudes corners_px"),
    AddTable("track_line", "latitudes longitudes"),
    AddTable("sought_class", "name looks_needed"),
    AddTable(
        "asset_change",
        "change class_name latitude longitude old_id new_id residual_m old_picture new_picture residual_east_m "
        "residual_north_m remark",
    ),
    AddTable("track", "name gauge_mm rules low_mm hollow_mm"),
    AddTable("frame_place", "frame time_s position_m estimated to_track number"),
    AddTable(
        "bay_surface",
        "id start_m end_m width_m cell_m drop_mm first_frame last_frame unknown_reason heaped estimated picture",
    ),
    AddTable("strip_tile", "start_m end_m width_m picture drop_picture"),
    AddTable(
        "bay",
        "id position_m verdict drop_mm missing_litres fill_litres left_drop_mm centre_drop_mm right_drop_mm "
        "deepest_mm seen_share reason heaped length_m first_frame last_frame estimated chainage chainage_m latitude "
        "longitude cross_section_mm picture rule_verdict review note",
    ),
    AddTable(
        "work_site",
        "rank first_bay last_bay start_m end_m length_m low_bays worst_drop_mm cubic_metres tonnes start_chainage "
        "end_chainage latitude longitude",
    ),
    AddTable(
        "bay_change",
        "change position_m old_drop_mm new_drop_mm old_bay new_bay change_mm change_litres old_position_m reason "
        "chainage latitude longitude old_picture new_picture",
    ),
    AddTable(
        "frame_verdict",
        "frame verdict criteria position_m whole yolo_class confidence x_px y_px angle_deg width_px height_px "
        "seen_share depressed_share edge_gap_length_share",
    ),
    AddTable(
        "parameters",
        "boxes criteria confidence overlap_iou central_share insufficient_class sam2 prompting sam2_size_px "
        "closing_px island_share fallback_offset_px mad_limit ransac_iterations ransac_tolerance_mm "
        "moving_average_weight reference_offset_px smoothing_share depression_mm depressed_share edge_band_share "
        "edge_gap_share edge_gap_length_share seen_share",
    ),
)

# Format 1 identified these notices by their subjects, or by their text. `judge` and a review have to replace them.
_NOTICE_CODE_SQL = """CASE
    WHEN subject = 'Chainage' THEN 'chainage_stretched'
    WHEN subject = 'Map positions' AND message LIKE 'The centreline is far%' THEN 'centreline_far_from_gpx'
    WHEN subject = 'Map positions' THEN 'frames_without_map_position'
    WHEN subject = '[yolo_sam2]' THEN 'frame_verdicts_unchanged'
    WHEN message LIKE 'The next % in this row is %' THEN 'long_gap'
    ELSE 'unclassified' END"""

# In format 1 a bay's id is its rowid, which is indexed in a temporary copy too.
_SITE_BAYS_SQL = "FROM bay WHERE bay.rowid BETWEEN first_bay AND last_bay AND verdict ="
_SHOULDER_COLUMNS = {
    "verdict": "'unknown'",
    "rule_verdict": "'unknown'",
    "remark": "'not in view'",
    **dict.fromkeys(("mm", "height_mm", "design_mm", "litres", "section_mm"), "NULL"),
}
_IS_FALLING_SQL = """coalesce(
    (SELECT chainage_m FROM bay ORDER BY position_m LIMIT 1)
    > (SELECT chainage_m FROM bay ORDER BY position_m DESC LIMIT 1), 0)"""

# The steps from the previous format, by the format that they produce.
MIGRATIONS: dict[int, list[AddTable | AddColumn]] = {
    2: [
        AddColumn("fact", "code", "lower(replace(replace(name, ',', ''), ' ', '_'))"),
        AddColumn("notice", "code", _NOTICE_CODE_SQL),
        AddColumn("survey", "captured", "''"),
        AddColumn("survey", "track", "coalesce((SELECT name FROM track), '')"),
        AddColumn("photo", "is_oriented", "0"),
        AddColumn("photo", "angle_accuracy_deg"),
        AddColumn("asset", "runner_up_class", "''"),
        AddTable("ground_points", "photo_id coordinates_m"),
        AddColumn("decision", "author", "''"),
        AddColumn("decision", "client", "''"),
        AddColumn("decision", "step"),
        AddTable("revision", "step table_name record_id before after"),
        AddTable(
            "defect",
            "id subject_id kind severity note recorded_by recorded_at status closed_by closed_at subject chainage "
            "latitude longitude image_name new_image_name",
        ),
        AddTable("reference_frame", "crs datum_uncertainty_m"),
        AddTable(
            "route",
            "name latitudes longitudes chainage_source sample_chainage knot_distances_m knot_chainages_m direction "
            "posts_name post_latitudes post_longitudes post_chainages_m",
        ),
        AddTable("nearby_track", "name latitudes longitudes"),
        AddTable(
            "track_location",
            "start end falling tie_frames tie_chainages tie_chainages_m centreline_start gpx_name gpx_times_s "
            "gpx_latitudes gpx_longitudes clock_offset_s",
        ),
        AddColumn("photo_folder", "relative_path", "''"),
        AddColumn("sighting", "drawn_by", "''"),
        AddColumn("asset", "objection", "iif(gap_m IS NULL, remark, '')"),
        AddColumn("asset", "carrier_ids", "'[' || coalesce(part_of, '') || ']'"),
        AddColumn("asset", "review", "iif(status IN ('confirmed', 'rejected'), status, '')"),
        AddColumn("asset", "reviewed_by", "''"),
        AddColumn("asset", "reviewed_at", "''"),
        AddColumn("bay", "reviewed_by", "''"),
        AddColumn("bay", "reviewed_at", "''"),
        AddColumn("bay_surface", "drop_uncertainty_mm"),
        AddColumn("bay", "drop_uncertainty_mm"),
        AddColumn("bay", "borderline", "0"),
        AddColumn("photo", "is_complete", "0"),
        AddColumn("photo", "digest", "''"),
        AddColumn("sighting", "is_propagated", "0"),
        AddColumn("bay_surface", "sleeper_ends_m"),
        AddColumn("bay_surface", "shoulder_profiles", "x''"),
        AddColumn("bay_surface", "radius_m"),
        AddColumn("bay", "radius_m"),
        AddColumn("bay", "easting_m"),
        AddColumn("bay", "northing_m"),
        AddTable("track_station", "position_m easting_m northing_m latitude longitude"),
        AddColumn("bay", "shoulder_verdict", "'unknown'"),
        AddColumn("bay", "shoulder_litres"),
        *(
            AddColumn("bay", f"{side}_shoulder_{name}", value_sql)
            for side in ("left", "right")
            for name, value_sql in _SHOULDER_COLUMNS.items()
        ),
        AddColumn("bay", "deepest_cross_section_mm"),
        AddColumn("work_site", "worst_bay", f"(SELECT id {_SITE_BAYS_SQL} 'insufficient' ORDER BY drop_mm DESC)"),
        AddColumn("work_site", "deepest_mm", f"(SELECT max(deepest_mm) {_SITE_BAYS_SQL} 'insufficient')"),
        AddColumn("work_site", "narrowest_mm"),
        AddColumn("work_site", "crib_tonnes", "tonnes"),
        *(AddColumn("work_site", f"{side}shoulder_tonnes", "0.0") for side in ("", "left_", "right_")),
        *(AddColumn("work_site", name, "0") for name in ("narrow_bays", "is_mirrored")),
        AddColumn("work_site", "unknown_bays", f"(SELECT count(*) {_SITE_BAYS_SQL} 'unknown')"),
        AddColumn("work_site", "unknown_tonnes", "round(tonnes * unknown_bays / low_bays, 3)"),
        *(AddColumn("bay_change", name) for name in ("length_m", "verdict")),
        *(AddColumn("bay_change", f"{age}_{side}_shoulder_mm") for side in ("left", "right") for age in ("old", "new")),
        AddColumn("bay_change", "shoulder_verdict", "'unknown'"),
        AddColumn("bay_change", "shoulder_change", "'not_compared'"),
        AddColumn("bay_change", "is_mirrored", "0"),
        AddColumn("asset", "chainage_m"),
        AddColumn("asset", "nearest_track", "''"),
        AddColumn("bay", "is_mirrored", _IS_FALLING_SQL),
        *(
            AddColumn(table_name, column_name, "''")
            for table_name in ("asset", "bay", "photo", "work_site")
            for column_name in ("source_survey", "captured")
        ),
        *(AddColumn(table, column, "''") for table in ("asset", "bay") for column in ("since_previous", "carried")),
        AddColumn("decision", "source_survey", "''"),
        AddColumn("decision", "is_carried", "0"),
        AddColumn("work_site", "id", "rank"),
        AddColumn("work_site", "state", "'open'"),
        AddTable("id_counter", "table_name max_id"),
        AddTable("absent_asset", "id class_name detected_class latitude longitude uncertainty_m status method removed"),
        AddTable(
            "known_work_site",
            "id start_m end_m earlier_cubic_metres state first_bay last_bay start_chainage end_chainage latitude "
            "longitude has_narrow_shoulders",
        ),
        AddColumn("asset_change", "chainage", "''"),
        AddColumn("asset_change", "chainage_m"),
        AddColumn("asset_change", "side", "''"),
        AddColumn("asset_change", "offset_m"),
        AddColumn("asset_change", "old_class", "''"),
        AddColumn("asset_change", "register_row_id"),
        AddTable("register_sheet", "name headings is_export"),
        AddTable("register_row", "id sheet cells exclusion"),
        AddTable("type_mapping", "type_name class_name row_count pair_count basis"),
        AddColumn("bay_change", "loss_mm_per_year"),
        AddTable(
            "site_loss",
            "rank start_m end_m start_chainage end_chainage low_bay_count compared_bay_count change_mm "
            "loss_mm_per_year latitude longitude",
        ),
        AddColumn("defect", "confidence"),
        AddColumn("defect", "sighting_count"),
        AddColumn("defect", "photo_name", "''"),
        AddTable("defect_sighting", "defect_id photo_id confidence box_px image_name"),
    ],
}
FORMAT_VERSION = max(MIGRATIONS)


def build_schema(version: int) -> dict[str, list[str]]:
    """Return the column names of each table in format `version`."""
    schema: dict[str, list[str]] = {}
    for step in (*FORMAT_1, *_list_steps(1, version)):
        if isinstance(step, AddTable):
            schema[step.table_name] = step.column_names.split()
        else:
            schema[step.table_name].append(step.column_name)
    return schema


def read_schema(connection: sqlite3.Connection, database: str = "main") -> dict[str, list[str]]:
    """Return the column names of each real table. Views are excluded, since a view's query may never finish."""
    query = (
        f"SELECT t.name, c.name FROM {database}.sqlite_master AS t, pragma_table_info(t.name, '{database}') AS c "
        "WHERE t.type = 'table' AND t.rootpage"
    )
    schema: dict[str, list[str]] = {}
    for table_name, column_name in connection.execute(query):
        schema.setdefault(table_name, []).append(column_name)
    return schema


def migrate_schema(connection: sqlite3.Connection, version: int, *, in_place: bool) -> None:
    """Migrate from format `version` to FORMAT_VERSION, within the caller's transaction.

    Unless `in_place`, the file is not written: each table that a step alters is copied to the connection's temporary
    database, where it shadows the original. Steps should therefore leave the large `picture` table alone.
    """
    database = "main" if in_place else "temp"
    steps = _list_steps(version, FORMAT_VERSION)
    if version == 1:  # it created a table only when it had a row to store
        stored_schema = read_schema(connection)
        steps[:0] = [step for step in FORMAT_1 if step.table_name not in stored_schema]
    for step in steps:
        table = f"{database}.{step.table_name}"
        if isinstance(step, AddTable):
            columns = ", ".join(f'"{name}"' for name in step.column_names.split())
            connection.execute(f"CREATE TABLE {table} ({columns})")
            continue
        if not in_place:
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} AS SELECT * FROM {step.table_name} ORDER BY rowid")
        connection.execute(f'ALTER TABLE {table} ADD COLUMN "{step.column_name}"')
        connection.execute(f'UPDATE {table} SET "{step.column_name}" = {step.value_sql}')
    _create_indexes(connection, database, {step.table_name for step in steps})
    connection.execute(f"PRAGMA {database}.user_version = {FORMAT_VERSION}")


def _list_steps(from_version: int, to_version: int) -> list[AddTable | AddColumn]:
    return [step for version in range(from_version + 1, to_version + 1) for step in MIGRATIONS[version]]


def _create_indexes(connection: sqlite3.Connection, database: str, table_names: set[str]) -> None:
    for table_name, column_names in build_schema(FORMAT_VERSION).items():
        for name in column_names:
            if table_name in table_names and name in INDEXED_COLUMNS:
                index = f"{database}.{table_name}_by_{name}"
                connection.execute(f"CREATE INDEX IF NOT EXISTS {index} ON {table_name} ({name})")
