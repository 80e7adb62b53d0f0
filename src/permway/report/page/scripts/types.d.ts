// Types for the check in `make lint`; browsers never load this file. Each page's entry script defines `Item` and
// `PageData`. The snake_case fields mirror the JSON that report/page/assets.py and ballast.py write.

/** Records in columnar form: one array for each field. */
type Columns<Row> = { [Field in keyof Row]: Row[Field][] };

interface Coordinates {
  latitude: number;
  longitude: number;
}

interface OptionalCoordinates {
  latitude: number | null;
  longitude: number | null;
}

interface BaseItem extends OptionalCoordinates {
  id: number;
  uncertainty_m?: number;
}

interface TrackPosition {
  position_m: number;
  chainage: string;
}

interface TrackItem extends BaseItem, TrackPosition {
  length_m: number | null;
  note?: string;
  heaped?: boolean;
}

interface ImagePair {
  old_picture: string;
  new_picture: string;
}

interface ReviewedItem {
  /** The action of the latest decision; empty if there is none. */
  review: string;
  reviewed_by: string;
  reviewed_at: string;
}

type Verdict = "sufficient" | "unknown" | "insufficient";
type Side = "left" | "right";

/** A survey with no shoulder in view has none of these. */
interface BayShoulders
  extends Partial<Record<`${Side}_shoulder_${"verdict" | "rule_verdict"}` | "shoulder_verdict", Verdict>>,
    Partial<Record<`${Side}_shoulder_${"mm" | "height_mm" | "design_mm" | "litres"}` | "radius_m", number | null>>,
    Partial<Record<`${Side}_shoulder_section_mm`, number[]>>,
    Partial<Record<`${Side}_shoulder_remark`, string>> {}

interface ShoulderDesign {
  heap_mm: number;
  slope: number;
}

interface Bay extends TrackItem, ReviewedItem, BayShoulders {
  verdict: Verdict;
  rule_verdict: Verdict;
  reason: string;
  note: string;
  drop_mm: number | null;
  left_drop_mm: number | null;
  centre_drop_mm: number | null;
  right_drop_mm: number | null;
  drop_uncertainty_mm: number | null;
  borderline: boolean;
  deepest_mm: number | null;
  cross_section_mm: (number | null)[];
  /** Empty unless the rules found the crib insufficient. */
  deepest_cross_section_mm: (number | null)[];
  fill_litres: number | null;
  seen_share: number;
  heaped: boolean;
  estimated: boolean;
  first_frame: number | null;
  last_frame: number | null;
  picture: string;
}

interface BayChange extends TrackItem, ImagePair, Record<`${"old" | "new"}_${Side}_shoulder_mm`, number | null> {
  change: "unchanged" | "not_compared" | "filled" | "worse";
  shoulder_change: BayChange["change"];
  /** Of the crib and the shoulders together. */
  group: BayChange["change"] | "still_insufficient" | "insufficient_now";
  /** In the new survey; null in format 1. */
  verdict: Verdict | null;
  shoulder_verdict: Verdict;
  reason: string;
  old_bay: number | null;
  new_bay: number | null;
  old_drop_mm: number | null;
  new_drop_mm: number | null;
  change_mm: number | null;
  change_litres: number | null;
  loss_mm_per_year: number | null;
}

interface WorkSite {
  /** Unlike the rank, it stays the same from survey to survey. */
  id: number;
  state: string;
  rank: number;
  first_bay: number;
  last_bay: number;
  start_m: number;
  end_m: number;
  start_chainage: string;
  end_chainage: string;
  length_m: number;
  low_bays: number;
  worst_bay: number;
  deepest_mm: number | null;
  narrowest_mm: number | null;
  cubic_metres: number;
  tonnes: number;
  crib_tonnes: number;
  shoulder_tonnes: number;
  left_shoulder_tonnes: number;
  right_shoulder_tonnes: number;
  unknown_bays: number;
  unknown_tonnes: number;
}

interface StripTile {
  start_m: number;
  end_m: number;
  width_m: number;
  picture: string;
  drop_picture: string;
}

interface Asset extends BaseItem, ReviewedItem {
  latitude: number;
  longitude: number;
  picture: string;
  class_name: string;
  detected_class: string;
  runner_up_class: string;
  status: "found" | "doubtful" | "confirmed" | "rejected";
  method: string;
  confidence: number;
  sightings: number;
  uncertainty_m: number;
  height_m: number | null;
  chainage_m: number | null;
  nearest_track: string;
  easting_m: number | null;
  northing_m: number | null;
  offset_m: number | null;
  distance_m: number | null;
  side: string;
  chainage: string;
  part_of: number | null;
  remark: string;
  note: string;
}

interface AssetChange extends BaseItem, ImagePair {
  change: "missing" | "new" | "not_covered" | "unchanged";
  class_name: string;
  old_id: string;
  new_id: string;
  residual_m: number | null;
  remark: string;
  chainage: string;
  chainage_m: number | null;
  side: string;
  offset_m: number | null;
}

interface ViewedPhoto {
  id: number;
  name: string;
  width_px: number;
  height_px: number;
}

interface Photo extends ViewedPhoto, OptionalCoordinates {}

interface Sighting {
  asset_id: number;
  /** Index into `AssetPageData.photos`. */
  photo: number;
  box: PixelBox;
  picture: string;
  /** The region of the photo that `picture` shows. Empty where there is no `picture`. */
  window: PixelBox;
  drawn_by: string;
  confidence: number;
}

interface DisplayUnit {
  name: string;
  /** In the metric unit that it replaces. */
  size: number;
  extra_decimals: number;
}

interface BasePageData {
  /** By the metric unit's name. */
  units?: Record<string, DisplayUnit>;
  items: Columns<Item>;
  /** The id of the item that is selected initially. */
  first: number | null;
  review: ReviewData | null;
  footprints?: LatitudeLongitude[][];
  railways?: LatitudeLongitude[][];
}

interface AssetChangesPageData extends BasePageData {
  /** Empty if both inputs are surveys. */
  register_role: "old" | "new" | "";
  /** The register's columns, with a cell for each item's id. */
  owner_columns: [heading: string, cells: string[]][];
}

interface TrackPageData extends BasePageData {
  mapped: boolean;
  ticks: [positionM: number, label: string, stepMultiple: number][];
  tiles?: Columns<StripTile> | null;
  /** Chainage falls as position rises, so the images have the track's right at the top. */
  is_mirrored?: boolean;
}

type VerdictCounts = Partial<Record<Verdict, number>>;

interface BallastPageData extends TrackPageData {
  /** Null unless the page lists only some of a long line's bays. */
  whole_counts: { cribs: VerdictCounts; shoulders: VerdictCounts } | null;
  sites: Columns<WorkSite>;
  low_mm: number;
  /** Null if no shoulder was in view. */
  shoulder_design: ShoulderDesign | null;
  choices: string[];
}

interface AssetPageData extends BasePageData {
  photos: Columns<Photo>;
  sightings: Columns<Sighting>;
  choices: string[];
}

/** The fields of a bay or an asset that the review reads. */
interface ReviewSubject {
  id: number;
  review?: string;
  status?: string;
  class_name?: string;
  verdict?: string;
  rule_verdict?: string;
}

interface ReviewData {
  /** Identifies the survey in the browser's storage. */
  survey_key: string;
  version: number;
  /** Item ids in review order. */
  queue: number[];
  /** Empty if the page must ask. */
  author: string;
  suggested_author: string;
  is_editable: boolean;
  /** Whether a drawn box is propagated to the other photos. */
  is_annotated: boolean;
  has_only_annotations: boolean;
  complete_photo_ids: number[];
}

/** Only `version` is present if nothing has changed. */
interface PageUpdate {
  version: number;
  /** HTML, by element id. */
  sections: Record<string, string>;
  decisions: [client: string, subjectId: number, description: string][];
  items?: Columns<Item>;
  removed?: number[];
  sites?: Columns<WorkSite>;
  sightings?: Columns<Sighting>;
  choices?: string[];
  complete_photo_ids?: number[];
  footprints?: LatitudeLongitude[][];
}

/** review/server.py lists each action's arguments. */
interface ReviewCommand {
  action: string;
  subject_id?: number;
  [argument: string]: unknown;
}

interface ReviewRequest {
  label: string;
  command: ReviewCommand;
  /** The item that was selected when it was made. */
  selectedId: number | undefined;
  version: number;
}

interface FailedRequest extends ReviewRequest {
  id: string;
  error: string;
}

interface NoteDraft {
  text: string;
  version: number;
}

type PhotoTool = "select" | "add" | "draw" | "foot" | "split";

interface PhotoSighting {
  id: number;
  asset_id: number | null;
  box: PixelBox;
  is_propagated: boolean;
}

interface PhotoView {
  photo: ViewedPhoto;
  /** Screen pixels for each of the photo's. */
  scale: number;
  center: Point;
}

interface PhotoViewerOptions {
  getTileUrl: (photo: ViewedPhoto, level: number, column: number, row: number) => string;
  /** Receives the photo's pixel. */
  onTap: (point: Point) => void;
  onTileError: () => void;
}

interface EditorBox {
  id?: number;
  box: PixelBox;
  label: string;
  color: string;
  isEditable?: boolean;
  /** Whether a drag inside it moves it, instead of the photo. */
  isMovable?: boolean;
  isDashed?: boolean;
}

type Point = [x: number, y: number];
type LatitudeLongitude = [latitude: number, longitude: number];
type PixelBox = [left: number, top: number, right: number, bottom: number];
type Context = CanvasRenderingContext2D;

/** Falsy children are omitted. */
type Child = Node | string | false | 0 | null | undefined;
/** A function is added as an event listener, and null or undefined is omitted. */
type Attributes = Record<string, string | number | boolean | EventListener | null | undefined>;

/**
 * "scroll": the strip scrolled. "edit": a review changed an item. "layout": print layout began or ended.
 * "photo": the review shows another photo.
 */
type PageEvent = "select" | "filter" | "scroll" | "edit" | "layout" | "photo";

interface KeyFigure {
  label: string;
  value: string;
  unit?: string;
  isAlert?: boolean;
}

interface IconStyle {
  color: string;
  hollow: boolean;
  pathData: string;
}

interface MarkerSymbol extends IconStyle {
  path: Path2D;
}

type CellValue = string | number | null;

interface TableColumn<Row> {
  title: string;
  getSortKey: (row: Row) => CellValue;
  getText: (row: Row) => string;
  getSymbol?: (row: Row) => IconStyle;
  className?: string;
}

interface TableOptions<Row> {
  columns: TableColumn<Row>[];
  getRows: () => Row[];
  isSelected: (row: Row) => boolean;
  onSelect: (row: Row) => void;
  emptyMessage: string;
  isPrinted?: (row: Row) => boolean;
  /** The number of rows before filtering. */
  totalRowCount?: number;
}

interface LegendOptions<Group> {
  groups: Group[];
  getGroup: (item: Item) => Group;
  getSymbol?: (group: Group) => IconStyle;
  formatLabel?: (group: Group) => string;
  isCounted?: (item: Item) => boolean;
}

/** An item and its map position in pixels. */
interface MapPoint {
  item: Item;
  x: number;
  y: number;
}

/** One item or a cluster, drawn at `x`, `y` in pixels. The anchor is its true position. */
interface MapMarker {
  items: Item[];
  x: number;
  y: number;
  anchorX: number;
  anchorY: number;
  radius: number;
}

/** The map's geometry in pixels, valid for one `worldSizePx` and `rotationRad`. */
interface MapLayout {
  worldSizePx: number;
  rotationRad: number;
  markers: MapMarker[];
  route: Point[];
  footprints: Point[][];
  railways: Point[][];
}

interface MapOptions {
  /** The flight path or the track. */
  route?: OptionalCoordinates[];
  routeName?: string;
  /** Whether each vertex of the route has a dot. Unlike markers, dots are never moved apart or clustered. */
  hasRouteDots?: boolean;
  getSymbol: (item: Item) => MarkerSymbol;
  getTooltip: (item: Item) => string;
  hasMarker?: (item: Item) => boolean;
  keyEntries?: Node[];
}

interface ProfileBar {
  x: number;
  width: number;
  minDropMm: number;
  maxDropMm: number;
}

interface ProfileLayout {
  viewStartM: number;
  pxPerM: number;
  layerBars: LayerBars;
  bandBars: LayerBars[];
  baselineBars: ProfileBar[];
}

type LayerBars = [MarkerSymbol, ProfileBar[]][];

type DropGetter = (bay: Item) => number | null;
type RangeGetter = () => [startM: number, endM: number];

interface ProfileSeries {
  getDropMm: DropGetter;
  /** The earlier survey's drop, drawn as a line. */
  getBaselineDropMm?: DropGetter;
  limitMm?: number;
  getWorkSites?: () => WorkSite[];
  bands?: TrackBand[];
  /** The layers whose bays also get a symbol above the chart. */
  markedLayers?: MarkerSymbol[];
}

/** One side's shoulder, drawn as a band along the track. */
interface TrackBand extends LayeredSeries {
  side: Side;
  getText: (bay: Item) => string;
  getWidthMm: (bay: Item) => number | null;
}

interface LayeredSeries {
  /** In drawing order, so that the last is visible where bays share a pixel. Hollow symbols are hatched. */
  layers: MarkerSymbol[];
  getSymbol: (bay: Item) => MarkerSymbol;
}

interface ProfileOptions extends ProfileSeries, LayeredSeries {
  getStripRange: RangeGetter | null;
}

interface TrackOptions extends ProfileSeries {
  /** By group, in drawing order. The first group is the one that needs no attention. */
  symbols: Record<string, MarkerSymbol>;
  getGroup: (bay: Item) => string;
  getRowRank?: (bay: Item) => number;
  /** Marks on the map, and prints, the bays whose shoulders need attention. */
  shoulderMarker: { symbol: MarkerSymbol; label: string; isMarked: (bay: Item) => boolean } | null;
  columns: TableColumn<Item>[];
  keyEntries: Node[];
}
