"""The parts of the ROS 2 node. Only `node` and `outputs` import ROS."""
