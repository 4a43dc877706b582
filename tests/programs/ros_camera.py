"""Start the node in another process, publish frames to it, and print what comes back."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import PIL.Image
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

photo, bundle, compressed = sys.argv[1], sys.argv[2], sys.argv[3] == "True"
parameters = [f"model:={bundle}", f"compressed:={compressed}", "no_frames_seconds:=1.0"]
arguments = [
    "--ros-args",
    "-r",
    "image:=/camera",
    *(x for each in parameters for x in ("-p", each)),
]
process = subprocess.Popen([sys.executable, "-m", "cwatr.robotics.ros_node", *arguments])

rclpy.init()
node, captions, statuses = rclpy.create_node("camera"), [], []
node.create_subscription(
    String, "/cwatr/caption", lambda x: captions.append(json.loads(x.data)), 10
)
node.create_subscription(
    DiagnosticArray, "/diagnostics", lambda x: statuses.append(x.status[0].message), 10
)
if compressed:
    with open(photo, "rb") as file:
        good, bad = CompressedImage(format="jpeg", data=file.read()), CompressedImage(data=b"?")
else:
    bgr = np.asarray(PIL.Image.open(photo).resize((160, 120)))[..., ::-1]
    rows = np.pad(bgr.reshape(120, -1), ((0, 0), (0, 8))).tobytes()
    good = Image(width=160, height=120, step=488, encoding="bgr8", data=rows)
    bad = Image(width=2, height=2, step=8, encoding="32FC1", data=bytes(16))
good.header.frame_id, good.header.stamp.sec, good.header.stamp.nanosec = "front", 12, 34
publisher = node.create_publisher(
    type(good), "/camera" + "/compressed" * compressed, qos_profile_sensor_data
)


def publish_until(message, done):
    """Best-effort frames get lost, so they are sent again and again."""
    deadline = time.monotonic() + 60
    while not done():
        assert time.monotonic() < deadline, statuses
        if message:
            publisher.publish(message)
        rclpy.spin_once(node, timeout_sec=0.1)


publish_until(None, lambda: any("no frames" in text for text in statuses))
publish_until(bad, lambda: statuses[-1].startswith("<"))
publish_until(good, lambda: captions and statuses[-1] == "captioning")
process.send_signal(signal.SIGINT)
print(json.dumps({"caption": captions[0], "statuses": statuses, "exit": process.wait(30)}))
