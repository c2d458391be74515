/* Detects objects in one image with the Darknet-compatible API. Usage: darknet_calls CFG WEIGHTS DATA IMAGE */
#include <darknet.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 5) {
    fputs("Usage: darknet_calls CFG WEIGHTS DATA IMAGE\n", stderr);
    return 2;
  }
  network* net = load_network_custom(argv[1], argv[2], /*clear=*/0, /*batch_size=*/1);
  if (!net) return 1; /* the library has printed the error */
  const metadata meta = get_metadata(argv[3]);
  if (!meta.names) return 1;
  const image input = load_image_color(argv[4], 0, 0); /* 0 x 0 keeps the original size */
  if (!input.data || !network_predict_image(net, input)) return 1;

  int detection_count = 0;
  detection* detections = get_network_boxes(net, input.w, input.h, /*thresh=*/.25F, /*hier=*/0, /*map=*/NULL,
                                            /*relative=*/0, &detection_count, /*letterbox=*/0);
  if (!detections) return 1;
  do_nms_sort(detections, detection_count, meta.classes, .45F);
  for (int i = 0; i < detection_count; ++i) {
    const int class_id = detections[i].best_class_idx;
    if (class_id < 0 || class_id >= meta.classes) continue;
    printf("%s %.0f%% around %.0f, %.0f\n", meta.names[class_id], 100 * detections[i].prob[class_id],
           detections[i].bbox.x, detections[i].bbox.y);
  }

  free_detections(detections, detection_count);
  free_image(input);
  free_ptrs((void**)meta.names, meta.classes);
  free_network_ptr(net);
  free(net);
  return 0;
}
