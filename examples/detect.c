/* Detects objects in image files with Nightjar's native API. Usage: detect CFG WEIGHTS NAMES IMAGE... */
#include <nightjar.h>
#include <stdio.h>

static int report_error(void) {
  fprintf(stderr, "error: %s\n", nightjar_last_error());
  return 1;
}

static int detect_and_print(nightjar_model* model, const char* path) {
  const nightjar_image image = {.path = path};
  nightjar_result* result = nightjar_detect(model, &image, 1, NULL);
  if (!result) return report_error();
  for (int i = 0; i < result->count; ++i) {
    const nightjar_box box = result->boxes[i];
    printf("%s: %s %.0f%% at %.0f, %.0f, %.0f x %.0f\n", path, nightjar_describe(model)->names[box.class_id],
           100 * box.score, box.left, box.top, box.width, box.height);
  }
  nightjar_free_results(result);
  return 0;
}

int main(int argc, char** argv) {
  if (argc < 5) {
    fputs("Usage: detect CFG WEIGHTS NAMES IMAGE...\n", stderr);
    return 2;
  }
  nightjar_model* model = nightjar_open(argv[1], argv[2], argv[3], NULL);
  if (!model) return report_error();
  int exit_status = 0;
  for (int i = 4; i < argc; ++i) exit_status |= detect_and_print(model, argv[i]);
  nightjar_close(model);
  return exit_status;
}
