"""The columns of the CSV, workbook and GIS files. Users' scripts depend on these names and their order."""

from permway.survey.asset_records import Asset, AssetChange, Photo
from permway.survey.ballast_records import Bay, BayChange, SiteLoss, WorkSite
from permway.survey.decisions import Decision
from permway.survey.defects import Defect
from permway.survey.frame_records import FrameVerdict
from permway.survey.records import Notice
from permway.survey.register_records import TypeMapping
from permway.survey.stretches import CoverageStretch

type ExportColumns = dict[str, str]  # the record's attribute, by column name


def declare_columns(column_names: str, /, **attribute_by_column: str) -> ExportColumns:
    """`column_names` is separated by spaces. Keywords give the attribute of each column not named like it."""
    attribute_by_column["class"] = "class_name"  # a reserved word can be neither a keyword nor an attribute
    return {name: attribute_by_column.get(name, name) for name in column_names.split()}


SIGHTING_COLUMNS = declare_columns(
    "asset_id photo class confidence left_px top_px right_px bottom_px status detected_class drawn_by propagated"
)
EXPORT_COLUMNS: dict[type, ExportColumns] = {
    Asset: declare_columns(
        "id class latitude longitude uncertainty_m sightings status confidence method height_m easting_m northing_m "
        "side offset_m distance_m chainage part_of note altitude_m remark gap_m detected_class detected_status "
        "runner_up_class review reviewed_by reviewed_at chainage_m nearest_track "
        "source_survey captured since_previous carried",
        sightings="sighting_count",
        part_of="parent_id",
    ),
    AssetChange: declare_columns(
        "change class latitude longitude old_id new_id residual_m residual_east_m residual_north_m remark "
        "chainage chainage_m side offset_m old_class"
    ),
    TypeMapping: declare_columns(
        "type class rows paired_rows basis", type="type_name", rows="row_count", paired_rows="pair_count"
    ),
    Photo: declare_columns(
        "id name width_px height_px latitude longitude altitude_m above_takeoff_m yaw_deg pitch_deg roll_deg "
        "focal_px position_accuracy_m time_s looked_at oriented angle_accuracy_deg complete "
        "source_survey",
        complete="is_complete",
        oriented="is_oriented",
        looked_at="is_inspected",
    ),
    Bay: declare_columns(
        "id position_m verdict drop_mm missing_litres fill_litres left_drop_mm centre_drop_mm right_drop_mm "
        "deepest_mm seen_share reason heaped length_m first_frame last_frame estimated chainage chainage_m latitude "
        "longitude rule_verdict review note reviewed_by reviewed_at drop_uncertainty_mm borderline "
        "left_shoulder_mm right_shoulder_mm shoulder_verdict shoulder_litres left_shoulder_verdict "
        "right_shoulder_verdict left_shoulder_height_mm right_shoulder_height_mm left_shoulder_litres "
        "right_shoulder_litres left_shoulder_remark right_shoulder_remark radius_m easting_m northing_m "
        "source_survey captured since_previous carried",
        deepest_mm="max_drop_mm",
        seen_share="visible_fraction",
    ),
    BayChange: declare_columns(
        "change position_m old_drop_mm new_drop_mm old_bay new_bay change_mm change_litres old_position_m reason "
        "chainage latitude longitude verdict shoulder_verdict shoulder_change old_left_shoulder_mm "
        "new_left_shoulder_mm old_right_shoulder_mm new_right_shoulder_mm "
        "loss_mm_per_year"
    ),
    SiteLoss: declare_columns(
        "rank start_m end_m start_chainage end_chainage low_bays compared_bays change_mm loss_mm_per_year latitude "
        "longitude",
        low_bays="low_bay_count",
        compared_bays="compared_bay_count",
    ),
    WorkSite: declare_columns(
        "rank first_bay last_bay start_m end_m length_m low_bays worst_drop_mm cubic_metres tonnes start_chainage "
        "end_chainage latitude longitude "
        "id state source_survey captured worst_bay deepest_mm narrow_bays narrowest_mm crib_tonnes shoulder_tonnes "
        "left_shoulder_tonnes right_shoulder_tonnes unknown_bays unknown_tonnes",
        low_bays="low_bay_count",
        narrow_bays="narrow_bay_count",
        unknown_bays="unknown_bay_count",
    ),
    FrameVerdict: declare_columns(
        "frame verdict criteria position_m whole yolo_class confidence x_px y_px angle_deg width_px height_px "
        "seen_share depressed_share edge_gap_length_share",
        whole="is_complete",
        seen_share="visible_fraction",
        depressed_share="depressed_fraction",
        edge_gap_length_share="edge_gap_length_fraction",
    ),
    Defect: declare_columns(
        "id subject_id subject chainage kind severity note status recorded_by recorded_at closed_by closed_at "
        "latitude longitude confidence sightings photo",
        sightings="sighting_count",
        photo="photo_name",
    ),
    Decision: declare_columns("step subject_id action value author created source_survey is_carried"),
    CoverageStretch: declare_columns(
        "status start_chainage end_chainage length_m captured reason views gsd_mm start_m end_m start_chainage_m "
        "end_chainage_m latitude longitude",
        views="view_count",
    ),
    Notice: declare_columns("subject message"),
}
