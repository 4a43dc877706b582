"""Run `cwatr stream` on a camera server that is killed, restarted and killed for good.

Arguments: rtsp or http, and a bundle. With `serve` for the bundle, it is the MJPEG server itself.
"""

import base64
import io
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
from PIL import Image

PHOTOS = Path(__file__).parents[2] / "cwatr/bench/photos"  # importing cwatr would slow a restart
PORT, LOGIN, PERIOD = 8554, "admin:hunter2", 0.1
SCHEME, BUNDLE = sys.argv[1:3]
URL = f"{SCHEME}://{LOGIN}@127.0.0.1:{PORT}/live"
MEDIAMTX = {
    **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
    "rtspAddress": f"127.0.0.1:{PORT}",
    "rtspTransports": ["tcp"],
    "authInternalUsers": [
        {
            "user": "admin",
            "pass": "hunter2",
            "permissions": [{"action": "publish"}, {"action": "read"}],
        }
    ],
    "paths": {"live": {}},
}


def photo(name):
    return Image.open(PHOTOS / f"{name}.jpg").resize((320, 240))


class Mjpeg(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(LOGIN.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        photo(sys.argv[3]).save(jpeg := io.BytesIO(), "JPEG")
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
        while True:
            self.wfile.write(head + jpeg.getvalue() + b"\r\n")
            time.sleep(PERIOD)


def publish(name, ready):
    """Until the server is gone."""
    with suppress(av.FFmpegError), av.open(URL, "w", "rtsp", {"rtsp_transport": "tcp"}) as out:
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": "5"}
        video = out.add_stream("libx264", round(1 / PERIOD), options, width=320, height=240)
        for number in range(3000):
            frame = av.VideoFrame.from_image(photo(name))
            frame.pts = number
            out.mux(video.encode(frame))
            ready.set()
            time.sleep(PERIOD)


@contextmanager
def camera(name):
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as settings:
        print(json.dumps(MEDIAMTX), file=settings, flush=True)
        mjpeg = [sys.executable, "-m", __spec__.name, "http", "serve", name]
        command = ["mediamtx", settings.name] if SCHEME == "rtsp" else mjpeg
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                next(line for line in server.stdout if "listener opened" in line)
                if SCHEME == "rtsp":
                    ready = threading.Event()
                    threading.Thread(target=publish, args=(name, ready), daemon=True).start()
                    assert ready.wait(60)
                yield
            finally:
                server.kill()


def main():
    command = [sys.executable, "-m", "cwatr", "stream", URL, "--model", BUNDLE, "--reconnect", "4"]
    records = []

    def read_until(done):
        for line in client.stdout:
            records.append(json.loads(line))
            if done(records[-1]):
                return

    with camera("cat"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        client = subprocess.Popen(command, text=True, **pipes)
        read_until(lambda _: len(records) == 5)
    read_until(lambda record: "error" in record)
    with camera("coffee"):
        read_until(lambda record: "text" in record)
    read_until(lambda _: False)
    print(json.dumps({"records": records, "log": client.stderr.read(), "exit": client.wait()}))


if BUNDLE == "serve":
    server = HTTPServer(("127.0.0.1", PORT), Mjpeg)
    print("listener opened", flush=True)
    server.serve_forever()
main()
