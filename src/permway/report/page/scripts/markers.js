// Clustering and collision avoidance for the map's markers.

const MARKER_SPACING_PX = 16;
const CLUSTER_CELL_SIZE_PX = 56;
const MIN_CLUSTER_SIZE = 13;
const CLUSTER_RADIUS_PX = 14;

/**
 * Candidate offsets from a marker's anchor, nearest first. Vertical ones come first, since the railway is horizontal.
 * @returns {Generator<Point>}
 */
function* generateOffsets() {
  yield [0, 0];
  for (let ring = 1; ; ring++) {
    const angles = Array.from({ length: 6 * ring }, (_, index) => (index / (6 * ring)) * 2 * Math.PI);
    angles.sort((a, b) => Math.abs(Math.sin(a)) - Math.abs(Math.sin(b)));
    for (const angle of angles) {
      yield [Math.sin(angle) * ring * MARKER_SPACING_PX, -Math.cos(angle) * ring * MARKER_SPACING_PX];
    }
  }
}

/**
 * @param {MapPoint[]} points
 * @param {number} radius
 * @returns {MapMarker}
 */
function createMarker(points, radius) {
  const x = computeMean(points.map((point) => point.x));
  const y = computeMean(points.map((point) => point.y));
  return { items: points.map(({ item }) => item), x, y, anchorX: x, anchorY: y, radius };
}

/**
 * Merges each grid cell of at least `minClusterSize` points into one marker. Clusters come first, so they move least.
 * @param {MapPoint[]} points
 * @param {number} minClusterSize
 */
function clusterPoints(points, minClusterSize) {
  /** @param {MapPoint} point */
  const getCellKey = ({ x, y }) => `${Math.floor(x / CLUSTER_CELL_SIZE_PX)} ${Math.floor(y / CLUSTER_CELL_SIZE_PX)}`;
  const cells = [...Map.groupBy(points, getCellKey).values()];
  const clusters = cells.filter((cell) => cell.length >= minClusterSize);
  const singlePoints = cells.filter((cell) => cell.length < minClusterSize).flat();
  return [
    ...clusters.map((cluster) => createMarker(cluster, CLUSTER_RADIUS_PX + 1)),
    ...singlePoints.map((point) => createMarker([point], MARKER_SPACING_PX / 2)),
  ];
}

/**
 * Moves each marker to the collision-free position nearest to its anchor.
 * @param {MapPoint[]} points
 * @param {number} minClusterSize
 */
function layOutMarkers(points, minClusterSize) {
  const cellSizePx = 2 * (CLUSTER_RADIUS_PX + 1);
  /** @type {Map<number, MapMarker[]>} */
  const spatialHash = new Map();
  /** @type {(x: number, y: number) => number} */
  const getCellKey = (x, y) => Math.floor(x / cellSizePx) * 1e7 + Math.floor(y / cellSizePx);

  /** @param {MapMarker} marker */
  function findCollision({ x, y, radius }) {
    /** @param {MapMarker} other */
    const isOverlapping = (other) => Math.hypot(other.x - x, other.y - y) < other.radius + radius - 0.01;
    for (const dx of [-cellSizePx, 0, cellSizePx]) {
      for (const dy of [-cellSizePx, 0, cellSizePx]) {
        const other = spatialHash.get(getCellKey(x + dx, y + dy))?.find(isOverlapping);
        if (other) return other;
      }
    }
    return null;
  }

  const markers = clusterPoints(points, minClusterSize);
  for (const marker of markers) {
    // Move away from the colliding marker, so that a mast stays on its own side of the railway.
    const collision = findCollision(marker);
    const ySign = collision && marker.anchorY > collision.anchorY ? -1 : 1;
    for (const [dx, dy] of generateOffsets()) {
      marker.x = marker.anchorX + dx;
      marker.y = marker.anchorY + ySign * dy;
      if (!findCollision(marker)) break;
    }
    const cellKey = getCellKey(marker.x, marker.y);
    spatialHash.set(cellKey, [...(spatialHash.get(cellKey) ?? []), marker]);
  }
  return markers;
}

/**
 * @param {Context} context
 * @param {MapMarker} marker
 */
function drawLeaderLine(context, { x, y, anchorX, anchorY }) {
  if (x === anchorX && y === anchorY) return;
  strokeSegment(context, [anchorX, anchorY], [x, y], MUTED_COLOR);
  context.fillStyle = TEXT_COLOR;
  context.fillRect(anchorX - 1.5, anchorY - 1.5, 3, 3);
}

/**
 * Draws the cluster's item count inside a ring chart of its items' colors.
 * @param {Context} context
 * @param {MapMarker} marker
 * @param {(item: Item) => MarkerSymbol} getSymbol
 */
function drawCluster(context, { x, y, items }, getSymbol) {
  context.beginPath();
  context.arc(x, y, CLUSTER_RADIUS_PX, 0, 2 * Math.PI);
  context.fillStyle = "#fff";
  context.fill();
  context.lineWidth = 4;
  let startAngle = -Math.PI / 2;
  for (const [color, members] of Map.groupBy(items, (item) => getSymbol(item).color)) {
    const endAngle = startAngle + (2 * Math.PI * members.length) / items.length;
    context.beginPath();
    context.arc(x, y, CLUSTER_RADIUS_PX - 1, startAngle, endAngle);
    context.strokeStyle = color;
    context.stroke();
    startAngle = endAngle;
  }
  const label = items.length < 1000 ? String(items.length) : `${Math.round(items.length / 1000)}k`;
  drawText(context, label, [x, y + 0.5], "center", TEXT_COLOR);
}
