// The types of searching and filtering.

type FilterEvent = "range";
type Stretch = [startM: number, endM: number];

/** The fields by which an item of any page is found. */
interface SearchedItem extends BaseItem {
  chainage?: string;
  position_m?: number;
  distance_m?: number | null;
  class_name?: string;
  change?: string;
  old_id?: string;
  new_id?: string;
  new_bay?: number | null;
}
