/* The names of the 80 COCO classes, one per line. */
const char nightjar_coco_names[] = {
#embed "../../data/coco.names"
    , 0};
