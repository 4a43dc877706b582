<?xml version="1.0"?>
<package format="3">
  <name>cwatr_msgs</name>
  <version>0.3.0</version>
  <description>Messages and the service of the cwatr captioner.</description>
  <!-- The format demands an address; this one is reserved and reaches nobody. -->
  <maintainer email="cwatr@example.org">The cwatr project</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>std_msgs</depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
