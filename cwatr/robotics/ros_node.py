"""Run the ROS 2 node: `ros2 run cwatr_ros captioner`, or `python -m cwatr.robotics.ros_node`."""

import os
from contextlib import suppress

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.lifecycle import TransitionCallbackReturn

from cwatr.robotics.ros.node import CaptionNode
from cwatr.robotics.ros.transport import choose_transport
from cwatr.runtime.errors import CwatrError


def main() -> None:
    transport = choose_transport(os.environ)
    os.environ.update(transport.variables)
    rclpy.init()
    try:
        node = CaptionNode()
    except CwatrError as error:
        raise SystemExit(f"cwatr: {error}") from error
    if transport.warning and not node.values["compressed"]:
        node.get_logger().warning(transport.warning)
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            if node.values["autostart"]:
                for transition in (node.trigger_configure, node.trigger_activate):
                    if transition() != TransitionCallbackReturn.SUCCESS:
                        raise SystemExit(1)  # the node has logged why
            rclpy.spin(node)
    finally:
        node.destroy_node()
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()
