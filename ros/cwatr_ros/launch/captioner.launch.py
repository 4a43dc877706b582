"""ros2 launch cwatr_ros captioner.launch.py image:=/camera/image_raw"""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

PARAMETERS = {
    "model": "",
    "device": "auto",
    "detail": "normal",
    "threads": 0,
    "compressed": False,
    "reliable": False,
    "skip_unchanged": False,
}


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(name, default_value=str(default))
        for name, default in {"image": "image", **PARAMETERS}.items()
    ]
    parameters = {
        name: ParameterValue(LaunchConfiguration(name), value_type=type(default))
        for name, default in PARAMETERS.items()
    }
    node = Node(
        package="cwatr_ros",
        executable="captioner",
        output="screen",
        parameters=[parameters],
        remappings=[("image", LaunchConfiguration("image"))],
    )
    return LaunchDescription([*arguments, node])
