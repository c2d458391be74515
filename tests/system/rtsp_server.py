"""Serves numbered H.264 frames at rtsp://127.0.0.1:PORT/live. Usage: rtsp_server.py PORT START

Frame N is generated N / 25 seconds after START on the monotonic clock.
"""

import importlib
import sys
import time

import gi
from live_helpers import encode_frame_number

gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
GLib, Gst, Rtsp = (importlib.import_module(f"gi.repository.{name}") for name in ("GLib", "Gst", "GstRtspServer"))
START = float(sys.argv[2])


def push_frame(source, _length):
    number = int((time.monotonic() - START) * 25) + 1
    time.sleep(max(START + number / 25 - time.monotonic(), 0))
    source.emit("push-buffer", Gst.Buffer.new_wrapped(encode_frame_number(number, 640, 360).tobytes()))


Gst.init(None)
factory = Rtsp.RTSPMediaFactory()
factory.set_launch(
    "appsrc name=frames is-live=true do-timestamp=true format=time"
    " caps=video/x-raw,format=GRAY8,width=640,height=360,framerate=25/1 ! videoconvert ! video/x-raw,format=I420"
    " ! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=25 pass=quant quantizer=24"
    " ! rtph264pay name=pay0 config-interval=-1"
)
factory.connect(
    "media-configure", lambda _, media: media.get_element().get_by_name("frames").connect("need-data", push_frame)
)
server = Rtsp.RTSPServer(address="127.0.0.1", service=sys.argv[1])
server.get_mount_points().add_factory("/live", factory)
server.attach(None)
print("ready", flush=True)
GLib.MainLoop().run()
