"""Time the ROS 2 node from another process: from publishing a frame to receiving its caption.

    python -m benchmarks.ros PICTURE [--model M] [--frames "1080p bgr8"] [--transports node]

Needs rclpy, as in `make test-ros`. It runs in a network namespace with loopback only.
"""

import argparse
import io
import json
import os
import signal
import subprocess
import sys
import time
from array import array
from pathlib import Path

import numpy as np
import PIL.Image
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from tabulate import tabulate

from tests.isolated import isolated

SIZES = {"VGA": (640, 480), "1080p": (1920, 1080)}
FRAMES = [f"{size} {encoding}" for size in SIZES for encoding in ("bgr8", "yuyv", "JPEG")]
LARGE_IMAGES = Path(__file__).parents[1] / "ros/cwatr_ros/config/large_images.xml"
TRANSPORTS = {  # the environment of both processes
    "default": {"FASTDDS_BUILTIN_TRANSPORTS": "DEFAULT"},
    "node": {},
    "large_images": {"FASTDDS_DEFAULT_PROFILES_FILE": str(LARGE_IMAGES)},
}


def message_of(picture, name):
    size, encoding = name.split()
    photo = PIL.Image.open(picture).convert("RGB").resize(SIZES[size])
    if encoding == "JPEG":
        photo.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        return CompressedImage(format="jpeg", data=jpeg.getvalue())
    luma = np.asarray(photo.convert("L"))
    values = np.dstack([luma, luma * 0 + 128] if encoding == "yuyv" else photo.split()[::-1])
    shape = {"width": photo.width, "height": photo.height, "step": values[0].size}
    return Image(encoding=encoding, data=array("B", values.tobytes()), **shape)


def measure(message, options):
    """Frames sent, frames that reached the node and captions, each a second; and the delays."""
    compressed, delays, sent, reports = isinstance(message, CompressedImage), [], [], []

    def receive(caption):
        stamp = json.loads(caption.data)["header"]["stamp"]
        delays.append((time.time() - stamp["sec"] - stamp["nanosec"] / 1e9) * 1e3)

    def note(diagnostics):
        if values := {x.key: x.value for x in diagnostics.status[0].values}:
            reports.append((len(sent), int(values["frames"]), len(delays), time.monotonic()))

    def publish():
        message.header.stamp = node.get_clock().now().to_msg()
        sent.append(publisher.publish(message))

    rclpy.init(args=[])
    node, topic = rclpy.create_node("camera"), "/image" + "/compressed" * compressed
    publisher = node.create_publisher(type(message), topic, qos_profile_sensor_data)
    node.create_subscription(String, "/cwatr/caption", receive, 10)
    node.create_subscription(DiagnosticArray, "/diagnostics", note, 10)
    node.create_timer(1 / options.rate, publish)
    command = [sys.executable, "-m", "cwatr.robotics.ros_node", "--ros-args"]
    for parameter in (f"compressed:={compressed}", "threads:=1", "steady:=false"):
        command += ["-p", parameter]  # a steady node would idle on this one picture
    with subprocess.Popen(command) as process:
        while len(reports) < options.seconds + 2 and process.poll() is None:  # one a second
            rclpy.spin_once(node, timeout_sec=0.1)
        process.send_signal(signal.SIGINT)
    *counts, seconds = np.subtract(reports[-1], reports[1])
    delays = delays[reports[1][2] :]
    times = np.percentile(delays, [50, 99]).round() if delays else ()
    return [*(round(count / seconds, 1) for count in counts), *times]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture")
    parser.add_argument("--model", default="")
    parser.add_argument("--frames", nargs="+", choices=FRAMES, default=["1080p bgr8"])
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=[*TRANSPORTS])
    parser.add_argument("--rate", type=float, default=30)
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options, rows = parser.parse_args(), []
    if options.inside:
        print(json.dumps(measure(message_of(options.picture, options.inside), options)))
        return
    os.environ["CWATR_MODEL"] = options.model
    for frames in options.frames:
        for name in options.transports:
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", frames]
            rows.append([frames, name, *json.loads(isolated(*again, **TRANSPORTS[name]))])
    rates = ("Sent a second", "Received", "Captioned")
    print(tabulate(rows, ("Frames", "Transport", *rates, "p50 (ms)", "p99 (ms)"), "github"))


if __name__ == "__main__":
    main()
