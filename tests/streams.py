"""A camera on loopback, which shows a red square for one second in every three.

python streams.py PORT serves it over HTTP, and python streams.py URL sends it to an RTSP server.
"""

import sys
import time
from base64 import b64encode
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

RATE, PERIOD, SHOWN, LONGEST = 20, 60, range(30, 50), 60
LOGIN = "admin:hunter2"


def film(output):
    stream = output.add_stream("libx264", RATE, {"g": "10", "tune": "zerolatency", "crf": "10"})
    stream.width, stream.height, began = 96, 64, time.monotonic()
    for number in range(LONGEST * RATE):
        rgb = np.full((64, 96, 3), 100, np.uint8)
        if (tick := number % PERIOD) in SHOWN:
            rgb[20:40, 3 * (tick - SHOWN[0]) :][:, :20] = 255, 0, 0
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts, frame.time_base = number, Fraction(1, RATE)
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        output.mux(stream.encode(frame))


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        known = self.headers["Authorization"] == f"Basic {b64encode(LOGIN.encode()).decode()}"
        self.send_response(200 if known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.end_headers()
        if known:
            with av.open(self.wfile, "w", "mpegts", options={"flush_packets": "1"}) as output:
                film(output)


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Camera).serve_forever()
    with av.open(sys.argv[1], "w", "rtsp", options={"rtsp_transport": "tcp"}) as published:
        film(published)
