"""ros2 launch cwatr_ros captioner.launch.py image:=/camera/image_raw params_file:=cwatr.yaml"""

import os

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

# Listed here, because the Python that runs this file need not be the one that has cwatr.
PARAMETERS = """
    model device precision threads
    names detail required banned max_words n_best beams min_score min_object_score embeddings
    autostart compressed reliable steady skip_unchanged objects_only encoding bits no_frames_seconds
""".split()


def captioner(context):
    """An argument that is left empty does not override the file."""
    arguments = {name: LaunchConfiguration(name) for name in PARAMETERS}
    given = {name: value for name, value in arguments.items() if value.perform(context)}
    file = LaunchConfiguration("params_file").perform(context)
    if file and not os.path.isfile(file):  # launch_ros would go on without it
        raise FileNotFoundError(f"params_file: there is no file {file}")
    node = Node(
        package="cwatr_ros",
        executable="captioner",
        namespace=LaunchConfiguration("namespace"),
        output="screen",
        parameters=[each for each in (file, given) if each],
        remappings=[("image", LaunchConfiguration("image"))],
    )
    return [node]


def generate_launch_description():
    arguments = {
        "image": ("image", "the camera's topic"),
        "namespace": ("", "of the node and its topics"),
        "params_file": ("", "a YAML file of parameters"),
        **dict.fromkeys(PARAMETERS, ("", "the node's parameter of this name")),
    }
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=captioner)])
