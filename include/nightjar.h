/* Nightjar's native C API: from an image to boxes after NMS in one call. C99 and C++.
 *
 * No function exits, prints or throws. On failure a function returns NULL or 0, and nightjar_last_error() returns the
 * error message. A model is thread-safe until it is closed. Strings are UTF-8. Initialize each struct with zeros or
 * with its defaults, so that fields that later versions allocate from `reserved` get their default values. */
#ifndef NIGHTJAR_H
#define NIGHTJAR_H

#include <stddef.h>

#ifndef LIB_API
#if defined(_WIN32) && defined(NIGHTJAR_BUILDING)
#define LIB_API __declspec(dllexport)
#elif defined(_WIN32)
#define LIB_API __declspec(dllimport)
#else
#define LIB_API __attribute__((visibility("default")))
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

LIB_API const char* nightjar_version(void);

/* Returns the error message of the calling thread's last failed call. It is valid until the thread's next failure. */
LIB_API const char* nightjar_last_error(void);

/* The log callback receives warnings and the device selected for each model. It runs on the calling thread, just
 * before the API call returns. There is one callback per process; NULL, the default, discards the messages. The
 * errors of darknet.h's functions are also passed to it, as warnings. */
enum { NIGHTJAR_NOTE, NIGHTJAR_WARNING };
typedef void (*nightjar_log)(int level, const char* message, void* user_data);
LIB_API void nightjar_set_log(nightjar_log callback, void* user_data);

/* ---- Models */

typedef struct nightjar_model nightjar_model;

/* A field that is zero is read from the DARKNET_* environment variables, or else defaults to the fastest choice. */
typedef struct nightjar_options {
  const char* device;    /* "cpu" or "cuda" */
  const char* precision; /* "float", "half" or "int8" */
  int gpu;               /* GPU index; a value above 0 implies device "cuda" */
  int threads;
  int batch;         /* images per forward pass on a GPU; default 1 */
  int width, height; /* network input size; default: the cfg's */
  int reserved[7];
} nightjar_options;

typedef struct nightjar_info {
  int width, height, channels; /* network input shape */
  int classes;
  const char* const* names; /* one per class; the class index as text if there is no names file */
  const char* device;       /* human-readable device and precision */
  void* cuda_context;       /* a CUcontext, or NULL on the CPU */
} nightjar_info;

/* `names_path` is a file with one class name per line. `names_path` and `options` may be NULL.
 * If `weights_path` is NULL, `cfg_path` is the name of a pretrained model, such as "yolov4-tiny", which is downloaded
 * on first use and has COCO's class names. */
LIB_API nightjar_model* nightjar_open(const char* cfg_path, const char* weights_path, const char* names_path,
                                      const nightjar_options* options);
LIB_API void nightjar_close(nightjar_model* model);
/* The returned struct is owned by `model`. */
LIB_API const nightjar_info* nightjar_describe(const nightjar_model* model);

/* ---- Images */

/* Pixel formats. The first five are interleaved (HWC) with 8 bits per channel. NIGHTJAR_PLANAR_FLOAT is Darknet's
 * format: CHW floats in [0, 1], with the network's channel count. */
enum { NIGHTJAR_RGB, NIGHTJAR_BGR, NIGHTJAR_RGBA, NIGHTJAR_BGRA, NIGHTJAR_GREY, NIGHTJAR_PLANAR_FLOAT };

/* Set exactly one of `path`, `encoded` and `pixels`. The library keeps no pointer after the call returns. */
typedef struct nightjar_image {
  const char* path;
  const void* encoded; /* contents of an image file */
  size_t encoded_size;
  const void* pixels; /* top-left pixel */
  int width, height;
  ptrdiff_t stride; /* row stride in bytes, which may be negative; 0 for contiguous rows */
  int format;
  int reserved[3];
} nightjar_image;

/* Converts `image` to CHW floats in [0, 1] with 1, 3 or 4 channels, resized to *width x *height without preserving
 * the aspect ratio. If *width or *height is 0, the image is not resized and both are set to its size. */
LIB_API float* nightjar_planes(const nightjar_image* image, int* width, int* height, int channel_count);
LIB_API void nightjar_free_planes(float* planes);

/* ---- Detection */

enum { NIGHTJAR_FIT_BY_CFG, NIGHTJAR_STRETCH, NIGHTJAR_LETTERBOX };

/* If `nms` is 0, it has its default value, and so has a `threshold` of 0. To keep every score, set `threshold` to 0 and
 * `nms` to a positive value. */
typedef struct nightjar_settings {
  float threshold;      /* only scores above it are returned; default 0.25 */
  float nms;            /* IoU threshold of per-class NMS; default 0.45, and 1 disables NMS */
  int fit;              /* resize mode: NIGHTJAR_FIT_BY_CFG, NIGHTJAR_STRETCH or NIGHTJAR_LETTERBOX */
  int plain_nms;        /* use standard IoU in NMS, ignoring the cfg's nms_kind */
  int best_class_only;  /* return each box once, with its highest-scoring class */
  int mean_frames;      /* if above 1, average the output over the model's last mean_frames images detected this way */
  int agnostic_nms;     /* let boxes of different classes suppress each other */
  int tile;             /* detect in overlapping tiles, from the image's own resolution up to the whole image */
  const int* class_ids; /* if class_count is positive, only these classes are returned */
  int class_count;
  int reserved[5];
} nightjar_settings;

/* Returns the settings that `darknet detector test` uses. */
LIB_API nightjar_settings nightjar_default_settings(void);

/* In image pixels, after EXIF rotation. Boxes are not clipped to the image. */
typedef struct nightjar_box {
  float left, top, width, height;
  float score;
  int class_id;
} nightjar_box;

typedef struct nightjar_result {
  int width, height; /* image size */
  int count;
  nightjar_box* boxes; /* sorted by descending score */
} nightjar_result;

/* Returns an array of `image_count` results. The images may differ in size and format. `settings` may be NULL. */
LIB_API nightjar_result* nightjar_detect(nightjar_model* model, const nightjar_image* images, int image_count,
                                         const nightjar_settings* settings);
LIB_API void nightjar_free_results(nightjar_result* results);

/* ---- Tracking */

typedef struct nightjar_tracker nightjar_tracker;

typedef struct nightjar_track {
  nightjar_box box;
  int id;     /* starts at 1 and is never reused */
  int index;  /* index of the box in `detections`, or -1 if the box is predicted */
  int frames; /* number of frames in which the track was matched to a detection */
  int reserved[3];
} nightjar_track;

/* Creates a tracker for one video. A box with a score above `threshold` (typically 0.25) can start a track; other
 * boxes only continue tracks, so run detection with a lower threshold (0.1). An unmatched track is kept for `max_age`
 * frames (typically 30). */
LIB_API nightjar_tracker* nightjar_open_tracker(float threshold, int max_age);
LIB_API void nightjar_close_tracker(nightjar_tracker* tracker);
/* A track is returned once it is confirmed: by detections in `min_frames` frames (default 3), by a score of at least
 * 0.7, or by being in the first frame. Returns 1 on success. */
LIB_API int nightjar_set_min_frames(nightjar_tracker* tracker, int min_frames);
/* Updates the tracker with the next frame's `detections`, and returns the *track_count matched tracks, sorted by id.
 * The class_id of each is the class with the highest sum of scores so far.
 * For a frame without a detection pass, set `detections` to NULL: the tracks of the previous call are then returned at
 * their predicted positions. */
LIB_API nightjar_track* nightjar_follow(nightjar_tracker* tracker, const nightjar_result* detections, int* track_count);
LIB_API void nightjar_free_tracks(nightjar_track* tracks);

/* Propagates the boxes in `result` from `previous_frame` to `current_frame` by optical flow, in place. The score of a
 * box that cannot be tracked is set to 0. Returns 1 on success. Requires a build with OpenCV. */
LIB_API int nightjar_carry(const nightjar_image* previous_frame, const nightjar_image* current_frame,
                           nightjar_result* result);

/* ---- Drawing and saving. These functions return 1 on success. */

/* Draws the boxes and labels of `result` on a copy of `image`. `output_rgb` receives result->width x result->height
 * contiguous RGB pixels. */
LIB_API int nightjar_draw(const nightjar_image* image, const nightjar_result* result, const char* const* class_names,
                          int class_count, unsigned char* output_rgb);
/* Writes a PNG file if `path` ends in .png, and a JPEG file if it ends in .jpg or .jpeg. */
LIB_API int nightjar_save(const nightjar_image* image, const char* path);

#ifdef __cplusplus
}
#endif

#endif
