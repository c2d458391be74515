"""A ctypes binding of Darknet's C API, written only from its published struct layouts and signatures."""

from ctypes import CDLL, POINTER, Structure, c_bool, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p, sizeof


def define_struct(name, size, **fields):
    struct_type = type(name, (Structure,), {"_fields_": list(fields.items())})
    assert sizeof(struct_type) == size
    return struct_type


FloatPointer, IntPointer = POINTER(c_float), POINTER(c_int)
Box = define_struct("Box", 16, x=c_float, y=c_float, w=c_float, h=c_float)
Detection = define_struct(
    "Detection", 88, bbox=Box, classes=c_int, best_class_idx=c_int, prob=FloatPointer, mask=FloatPointer,
    objectness=c_float, sort_class=c_int, uc=FloatPointer, points=c_int, embeddings=FloatPointer,
    embedding_size=c_int, sim=c_float, track_id=c_int,
)  # fmt: skip
Detections = POINTER(Detection)
# hank-ai/darknet's layout since December 2025
ExtendedDetection = define_struct(
    "ExtendedDetection", 96, **dict(Detection._fields_[:7]), sort_score=c_float, **dict(Detection._fields_[7:])
)
DarknetImage = define_struct("DarknetImage", 24, w=c_int, h=c_int, c=c_int, data=FloatPointer)
Metadata = define_struct("Metadata", 16, classes=c_int, names=POINTER(c_char_p))
DetectionBatch = define_struct("DetectionBatch", 16, num=c_int, dets=Detections)
Bbox = define_struct("Bbox", 44, xywh=c_uint * 4, prob=c_float, obj_id=c_uint, tracking=c_uint * 2, xyz=c_float * 3)
Container = Bbox * 1000

SIGNATURES = {
    "load_network": (c_void_p, c_char_p, c_char_p, c_int),
    "load_network_custom": (c_void_p, c_char_p, c_char_p, c_int, c_int),
    "network_width": (c_int, c_void_p),
    "network_height": (c_int, c_void_p),
    "network_predict_ptr": (FloatPointer, c_void_p, FloatPointer),
    "network_predict_image": (FloatPointer, c_void_p, DarknetImage),
    "network_predict_image_letterbox": (FloatPointer, c_void_p, DarknetImage),
    "get_network_boxes": (Detections, c_void_p, c_int, c_int, c_float, c_float, IntPointer, c_int, IntPointer, c_int),
    "make_network_boxes": (Detections, c_void_p, c_float, IntPointer),
    "network_predict_batch": (
        POINTER(DetectionBatch),
        c_void_p,
        DarknetImage,
        *[c_int] * 3,
        c_float,
        c_float,
        IntPointer,
        c_int,
        c_int,
    ),
    "make_image": (DarknetImage, c_int, c_int, c_int),
    "load_image_color": (DarknetImage, c_char_p, c_int, c_int),
    "letterbox_image": (DarknetImage, DarknetImage, c_int, c_int),
    "get_metadata": (Metadata, c_char_p),
    "do_nms_sort": (None, Detections, c_int, c_int, c_float),
    "do_nms_obj": (None, Detections, c_int, c_int, c_float),
    "copy_image_from_bytes": (None, DarknetImage, c_char_p),
    "rgbgr_image": (None, DarknetImage),
    "free_image": (None, DarknetImage),
    "free_detections": (None, Detections, c_int),
    "free_batch_detections": (None, POINTER(DetectionBatch), c_int),
    "free_network_ptr": (None, c_void_p),
    "free_ptrs": (None, c_void_p, c_int),
    "cuda_set_device": (None, c_int),
    "init_cpu": (None,),
    "reset_rnn": (None, c_void_p),
    "darknet_network_dimensions": (None, c_void_p, IntPointer, IntPointer, IntPointer),
    "load_image_v2": (DarknetImage, c_char_p, c_int, c_int, c_int),
    "init": (c_int, c_char_p, c_char_p, c_int, c_int),
    "dispose": (c_int,),
    "detect_image": (c_int, c_char_p, POINTER(Container)),
    "detect_mat": (c_int, c_char_p, c_size_t, POINTER(Container)),
    "get_device_count": (c_int,),
    "get_device_name": (c_int, c_int, c_char_p),
    "built_with_cuda": (c_bool,),
    "built_with_cudnn": (c_bool,),
    "built_with_opencv": (c_bool,),
    "send_json_custom": (c_bool, c_char_p, c_int, c_int),
}


def load_library(path):
    library = CDLL(path)
    for name, (return_type, *argument_types) in SIGNATURES.items():
        getattr(library, name).restype, getattr(library, name).argtypes = return_type, argument_types
    return library
