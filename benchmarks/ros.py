"""Time the ROS 2 node from another process: from publishing a frame to receiving its caption.

    python benchmarks/ros.py PICTURE [--rate 30] [--seconds 10] [--reliable]

Needs rclpy. It joins your ROS domain, on this host only.
"""

import argparse
import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import PIL.Image
import rclpy
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from tabulate import tabulate


def messages(photo):
    for width, height in ((640, 480), (1920, 1080)):
        sized = photo.resize((width, height))
        luma = np.asarray(sized.convert("L"))
        raw = {"bgr8": np.asarray(sized)[..., ::-1], "yuyv": np.dstack([luma, luma * 0 + 128])}
        for encoding, values in raw.items():
            shape = {"width": width, "height": height, "step": values[0].size}
            yield f"{height}p {encoding}", Image(encoding=encoding, data=values.tobytes(), **shape)
        sized.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        yield f"{height}p JPEG", CompressedImage(format="jpeg", data=jpeg.getvalue())


def measure(node, message, options):
    """The delay of each caption, in milliseconds."""
    compressed, delays = isinstance(message, CompressedImage), []

    def receive(caption):
        stamp = json.loads(caption.data)["header"]["stamp"]
        delays.append((time.time() - stamp["sec"] - stamp["nanosec"] / 1e9) * 1e3)

    def publish():
        message.header.stamp = node.get_clock().now().to_msg()
        publisher.publish(message)

    def spin(seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            rclpy.spin_once(node, timeout_sec=0.1)

    parameters = ["-p", f"compressed:={compressed}", "-p", f"reliable:={options.reliable}"]
    command = [sys.executable, "-m", "cwatr.robotics.ros_node", "--ros-args", *parameters]
    topic = "/image" + "/compressed" * compressed
    publisher = node.create_publisher(type(message), topic, QoSProfile(depth=1))
    subscription = node.create_subscription(String, "/cwatr/caption", receive, 10)
    timer = node.create_timer(1 / options.rate, publish)
    with subprocess.Popen(command) as process:
        spin(30, until=lambda: delays)
        delays.clear()
        spin(options.seconds)
        process.send_signal(signal.SIGINT)
    node.destroy_timer(timer)
    node.destroy_subscription(subscription)
    node.destroy_publisher(publisher)
    return delays


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture")
    parser.add_argument("--rate", type=float, default=30)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--reliable", action="store_true", help="the node's subscription")
    options = parser.parse_args()
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    rclpy.init(args=[])
    node, rows = rclpy.create_node("camera"), []
    for name, message in messages(PIL.Image.open(options.picture).convert("RGB")):
        delays = measure(node, message, options)
        times = np.percentile(delays, [50, 99]).round() if delays else ()
        rows.append((name, round(len(delays) / options.seconds, 1), *times))
    print(tabulate(rows, ("Frames", "Captions a second", "p50 (ms)", "p99 (ms)"), "github"))


if __name__ == "__main__":
    main()
