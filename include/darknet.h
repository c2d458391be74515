/* Darknet-compatible C API, with the function names and struct layouts of AlexeyAB/darknet, and the C functions of
 * hank-ai/darknet 5. C99 and C++. docs/library.md lists what is not provided.
 *
 * No function exits or throws. On failure a function returns NULL, 0 or a zeroed struct, nightjar_last_error() returns
 * the error message, and the message goes to the log callback or, if none is set, to stderr. A network is thread-safe.
 * Paths are UTF-8. */
#ifndef DARKNET_API
#define DARKNET_API

/* Programs written for Darknet rely on these standard headers. */
#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "darknet_version.h"
#include "nightjar.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { DEFAULT_NMS, GREEDY_NMS, DIOU_NMS, CORNERS_NMS } NMS_KIND;

/* The supported cfg sections, with Darknet's values. */
typedef enum {
  CONVOLUTIONAL = 0,
  CONNECTED = 2,
  MAXPOOL = 3,
  LOCAL_AVGPOOL = 4,
  SOFTMAX = 5,
  DROPOUT = 7,
  CROP = 8,
  ROUTE = 9,
  COST = 10,
  AVGPOOL = 12,
  SHORTCUT = 14,
  SCALE_CHANNELS = 15,
  SAM = 16,
  BATCHNORM = 24,
  REGION = 27,
  YOLO = 28,
  GAUSSIAN_YOLO = 29,
  REORG = 31,
  REORG_OLD = 32,
  UPSAMPLE = 33,
  IMPLICIT = 39
} LAYER_TYPE;

/* `layer` and `network` are read-only. They have Darknet's sizes and field offsets on 64-bit systems. The `reserved`
 * arrays cover the fields that are not provided, and are zero. */

/* One cfg section. */
typedef struct layer {
  LAYER_TYPE type;
  char reserved_0[84];
  int batch;
  char reserved_1[16];
  int outputs; /* out_w * out_h * out_c */
  char reserved_2[20];
  int h, w, c; /* input shape */
  int out_h, out_w, out_c;
  int n; /* the filters of a convolution, or the anchors of a detection head */
  char reserved_3[236];
  int classes; /* this field and the next two are set only in a detection head */
  char reserved_4[616];
  NMS_KIND nms_kind;
  float beta_nms;
  char reserved_5[1592];
} layer;

typedef struct network {
  int n;     /* the length of `layers` */
  int batch; /* images that network_predict() reads from its input */
  char reserved_0[96];
  layer* layers;
  char reserved_1[148];
  int inputs, outputs; /* floats per image */
  char reserved_2[8];
  int h, w, c; /* input shape */
  char reserved_3[60];
  int letter_box;
  char reserved_4[104];
  struct nightjar_network_state* state; /* private */
  char reserved_5[192];
} network;

/* (x, y) is the center. */
typedef struct box {
  float x, y, w, h;
} box;

/* A candidate before NMS. `mask` and the fields after `objectness` exist for ABI compatibility, and are zero. */
typedef struct detection {
  box bbox;
  int classes;
  int best_class_idx; /* -1 if no score is above the threshold */
  float* prob;        /* one score per class; 0 if the score is not above the threshold */
  float* mask;
  float objectness;
  int sort_class;
  float* uc;
  int points;
  float* embeddings;
  int embedding_size;
  float sim;
  int track_id;
} detection;

typedef struct det_num_pair {
  int num;
  detection* dets;
} det_num_pair, *pdet_num_pair;

/* CHW floats in [0, 1], in RGB order. */
typedef struct image {
  int w, h, c;
  float* data;
} image;

typedef struct metadata {
  int classes;
  char** names;
} metadata;

/* ---- Networks. `clear` is ignored. */

/* Selects the GPU for networks that this thread loads later. It is also the default for threads that never call this
 * function. A negative `gpu_index` selects the CPU. */
LIB_API void cuda_set_device(int gpu_index);
/* The batch size is batch / subdivisions from the cfg. */
LIB_API network* load_network(const char* cfg_path, const char* weights_path, int clear);
LIB_API network* load_network_custom(const char* cfg_path, const char* weights_path, int clear, int batch_size);
/* As in Darknet, these functions free everything but the struct itself, which the caller then passes to free(). */
LIB_API void free_network_ptr(network* net);
LIB_API void free_network(network net);
LIB_API void set_batch_network(network* net, int batch_size);
LIB_API layer* get_network_layer(network* net, int index);
LIB_API int network_width(network* net);
LIB_API int network_height(network* net);

/* ---- Inference. These functions return the last layer's output. It is valid until the calling thread predicts on the
 * same network again, the thread exits, or the network is freed. */

/* `input` is one batch of images in NCHW layout, at the network's input size. */
LIB_API float* network_predict_ptr(network* net, const float* input);
LIB_API float* network_predict(network net, const float* input);
/* These functions take one image of any size, and set the network's batch size to 1. */
LIB_API float* network_predict_image(network* net, image im);
LIB_API float* network_predict_image_letterbox(network* net, image im);

/* ---- Boxes. Coordinates are relative to the image size if `relative` is nonzero, and otherwise in pixels. `hier` and
 * `map` are ignored. */

/* Returns the candidates of the first image in the calling thread's last prediction, or in the network's latest
 * prediction if the thread has made none. w x h is the original image size, before it was stretched or, if `letterbox`
 * is nonzero, letterboxed. */
LIB_API detection* get_network_boxes(network* net, int w, int h, float thresh, float hier, const int* map, int relative,
                                     int* detection_count, int letterbox);
/* Allocates as many detections as get_network_boxes() would return, with zeroed boxes and scores. */
LIB_API detection* make_network_boxes(network* net, float thresh, int* detection_count);
LIB_API void free_detections(detection* dets, int count);

/* Runs inference and returns the candidates of each image. `im.data` holds `batch_size` images at the network's input
 * size. `batch_size` may differ from the network's batch size. */
LIB_API det_num_pair* network_predict_batch(network* net, image im, int batch_size, int w, int h, float thresh,
                                            float hier, const int* map, int relative, int letterbox);
LIB_API void free_batch_detections(det_num_pair* pairs, int count);

/* Per-class NMS: zeroes the score of a box whose IoU with a higher-scoring box is above `thresh`. Sorts `dets` by
 * descending best score. */
LIB_API void do_nms_sort(detection* dets, int detection_count, int class_count, float thresh);
/* The same, with the overlap metric of a cfg's nms_kind and beta_nms. */
LIB_API void diounms_sort(detection* dets, int detection_count, int class_count, float thresh, NMS_KIND nms_kind,
                          float beta);
/* Class-agnostic NMS by objectness: zeroes the objectness and all scores of a suppressed box. */
LIB_API void do_nms_obj(detection* dets, int detection_count, int class_count, float thresh);

/* ---- JSON */

/* Returns one frame in the format of `detector test -out`, which the caller frees. `filename` may be NULL. */
LIB_API char* detection_to_json(const detection* dets, int detection_count, int class_count, char* const* names,
                                long long frame_id, const char* filename);
/* Appends `text` to the JSON array that is streamed at 127.0.0.1:`port`. `timeout` is ignored. */
LIB_API bool send_json_custom(const char* text, int port, int timeout);

/* ---- Images */

LIB_API image make_image(int w, int h, int c);
/* Resizes the image to w x h, unless w or h is 0. */
LIB_API image load_image_color(const char* filename, int w, int h);
LIB_API image resize_image(image im, int w, int h);
/* Scales the shorter side to `size`. If it has that size already, the result is `im` itself and not a copy. */
LIB_API image resize_min(image im, int size);
LIB_API image letterbox_image(image im, int w, int h);
/* A pixel outside `im` has the value of the nearest pixel inside it. */
LIB_API image crop_image(image im, int left, int top, int w, int h);
/* `pdata` is im.w * im.h * im.c interleaved (HWC) bytes. */
LIB_API void copy_image_from_bytes(image im, const char* pdata);
/* Swaps the red and blue channels. */
LIB_API void rgbgr_image(image im);
/* Moves each value to the center of its 8-bit quantization interval. */
LIB_API void quantize_image(image im);
/* Stores the sum of all channels in the first, and zeroes the others. */
LIB_API void make_image_red(image im);
LIB_API void free_image(image im);

/* ---- Miscellaneous */

/* Reads the class names from the file that the `names` key of a .data or cfg file specifies. Free them with
 * free_ptrs((void**)names, classes). */
LIB_API metadata get_metadata(const char* data_path);
/* Frees the first `count` elements and the array. */
LIB_API void free_ptrs(void** ptrs, int count);
/* Writes the indices of the k highest values in descending order of value, and -1 after the first `count`. */
LIB_API void top_k(const float* values, int count, int k, int* indices);
/* Returns a monotonic time in microseconds. */
LIB_API double get_time_point(void);

/* No-ops: kernels are selected and batch norm is folded when a network is loaded, no layer is binary or recurrent, and
 * JSON streams stay open until the process exits. */
LIB_API void init_cpu(void);
LIB_API void fuse_conv_batchnorm(network net);
#ifdef DARKNET_INCLUDE_ORIGINAL_API /* programs written for hank-ai/darknet define it, and pass a pointer */
LIB_API void calculate_binary_weights(network* net);
#else
LIB_API void calculate_binary_weights(network net);
#endif
LIB_API void reset_rnn(network* net);
LIB_API void delete_json_sender(void);

/* ---- hank-ai/darknet 5 */

typedef network* DarknetNetworkPtr;
typedef box DarknetBox;
typedef detection DarknetDetection;
typedef image DarknetImage;

LIB_API const char* darknet_version_string(void);
LIB_API const char* darknet_version_short(void);
/* Prints the version to the output stream. */
LIB_API void darknet_show_version_info(void);
/* The output stream is the file `filename`, or stdout if it is NULL or empty. */
LIB_API void darknet_set_output_stream(const char* filename);
/* While no log callback is set, the functions of this header print the selected device and warnings to the output
 * stream if `enabled` is true. darknet_set_trace(true) does the same, and darknet_set_trace(false) has no effect. */
LIB_API void darknet_set_verbose(bool enabled);
LIB_API void darknet_set_trace(bool enabled);
/* The same as cuda_set_device(). */
LIB_API void darknet_set_gpu_index(int gpu_index);

/* The batch size is 1. Unless `names_path` is NULL or empty, that file must have one name per class. */
LIB_API network* darknet_load_neural_network(const char* cfg_path, const char* names_path, const char* weights_path);
/* Frees the network and its struct, and sets *net to NULL. */
LIB_API void darknet_free_neural_network(network** net);

/* The score of a skipped class is 0 in every detection. */
LIB_API void darknet_add_skipped_class(network* net, int class_id);
LIB_API void darknet_del_skipped_class(network* net, int class_id);
LIB_API void darknet_clear_skipped_classes(network* net);

/* No-ops: they configure only Darknet::predict(), which is not provided. */
LIB_API void darknet_set_detection_threshold(network* net, float threshold);
LIB_API void darknet_set_non_maximal_suppression_threshold(network* net, float threshold);
LIB_API void darknet_fix_out_of_bound_values(network* net, bool enabled);

/* `data` is NULL. */
LIB_API image make_empty_image(int w, int h, int c);
/* As load_image_color(), with 1, 3 or 4 channels. 0 means 3. */
LIB_API image darknet_load_image(const char* filename, int w, int h, int channel_count);
/* `w`, `h` and `c` may be NULL. */
LIB_API void darknet_get_input_shape(network* net, int* w, int* h, int* c);

/* hank-ai's names for the previous two functions. The exported symbols also select hank-ai's 96-byte `detection` for
 * the whole process, so programs that are compiled with this header, whose `detection` has 88 bytes, bypass them. */
#ifdef NIGHTJAR_BUILDING
LIB_API image load_image_v2(const char* filename, int w, int h, int channel_count);
LIB_API void darknet_network_dimensions(network* net, int* w, int* h, int* c);
#else
#define load_image_v2 darknet_load_image
#define darknet_network_dimensions darknet_get_input_shape
#endif

#ifdef __cplusplus
}
#endif

#endif
