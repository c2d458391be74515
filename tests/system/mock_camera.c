/* LD_PRELOAD mock of the Video4Linux camera /dev/video7. It supports 320x240 and 640x480 at any frame rate. Frames are
 * uniform gray, one level brighter per frame. The camera is disconnected while the file UNPLUGGED exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { buffer_count = 4, buffer_bytes = 1 << 20 };
static int camera_fd = -1, width = 640, frame_rate = 30, frame_count;
static unsigned char* buffer_memory;

static int is_unplugged(void) { return access("UNPLUGGED", F_OK) == 0; }

static int fail_with_errno(int error_code) {
  errno = error_code;
  return -1;
}

int open(const char* path, int flags, int mode) {
  if (strcmp(path, "/dev/video7") != 0)
    return ((int (*)(const char*, int, ...))dlsym(RTLD_NEXT, "open"))(path, flags, mode);
  if (is_unplugged()) return fail_with_errno(ENOENT);
  camera_fd = memfd_create("camera", 0);
  if (ftruncate(camera_fd, buffer_count * buffer_bytes) != 0) return -1;
  buffer_memory = mmap(NULL, buffer_count * buffer_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, camera_fd, 0);
  width = 640;
  frame_rate = 30;
  return camera_fd;
}

int open64(const char* path, int flags, int mode) { return open(path, flags, mode); }

static int handle_ioctl(unsigned request, void* argument) {
  struct v4l2_pix_format* format = &((struct v4l2_format*)argument)->fmt.pix;
  struct v4l2_fract* frame_interval = &((struct v4l2_streamparm*)argument)->parm.capture.timeperframe;
  struct v4l2_buffer* buffer = argument;
  if (request == VIDIOC_QUERYCAP)
    ((struct v4l2_capability*)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
  if (request == VIDIOC_S_FMT) width = format->width < 480 ? 320 : 640;
  if (request == VIDIOC_S_FMT || request == VIDIOC_G_FMT)
    *format = (struct v4l2_pix_format){width,           width * 3 / 4, V4L2_PIX_FMT_BGR24,
                                       V4L2_FIELD_NONE, width * 3,     width * width * 9 / 4};
  if (request == VIDIOC_S_PARM) frame_rate = frame_interval->denominator / frame_interval->numerator;
  if (request == VIDIOC_S_PARM || request == VIDIOC_G_PARM) *frame_interval = (struct v4l2_fract){1, frame_rate};
  if (request == VIDIOC_REQBUFS && ((struct v4l2_requestbuffers*)argument)->count > 0)
    ((struct v4l2_requestbuffers*)argument)->count = buffer_count;
  if (request == VIDIOC_DQBUF) {
    usleep(1000000 / frame_rate);
    buffer->index = ++frame_count % buffer_count;
    buffer->bytesused = width * width * 9 / 4;
    memset(buffer_memory + buffer->index * buffer_bytes, frame_count, buffer->bytesused);
  }
  if (request == VIDIOC_QUERYBUF || request == VIDIOC_DQBUF) {
    buffer->length = buffer_bytes;
    buffer->m.offset = buffer->index * buffer_bytes;
  }
  return 0;
}

int ioctl(int fd, unsigned long request, void* argument) {
  if (fd != camera_fd || _IOC_TYPE(request) != 'V')
    return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
  return is_unplugged() ? fail_with_errno(ENODEV) : handle_ioctl(request, argument);
}
