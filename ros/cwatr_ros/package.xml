<?xml version="1.0"?>
<package format="3">
  <name>cwatr_ros</name>
  <version>0.3.0</version>
  <description>Captions, objects and attributes for a camera topic. Needs the cwatr Python package.</description>
  <!-- The format demands an address; this one is reserved and reaches nobody. -->
  <maintainer email="cwatr@example.org">The cwatr project</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>cwatr_msgs</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
