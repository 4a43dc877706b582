cmake_minimum_required(VERSION 3.20)
project(cwatr_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Box.msg
  msg/Caption.msg
  msg/DetectedObject.msg
  msg/Event.msg
  msg/Mention.msg
  srv/Describe.srv
  DEPENDENCIES std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
