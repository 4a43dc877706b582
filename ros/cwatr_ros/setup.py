from setuptools import setup

setup(
    name="cwatr_ros",
    version="0.3.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/cwatr_ros"]),
        ("share/cwatr_ros", ["package.xml"]),
        ("share/cwatr_ros/config", ["config/large_images.xml"]),
        ("share/cwatr_ros/launch", ["launch/captioner.launch.py"]),
    ],
    entry_points={"console_scripts": ["captioner = cwatr.robotics.ros_node:main"]},
)
