"""The lifecycle node. Configuring loads the model, and activating subscribes to the camera."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from cwatr.robotics import Stream, Update
from cwatr.robotics.ros import messages
from cwatr.robotics.ros.health import Health
from cwatr.robotics.ros.images import read_image
from cwatr.robotics.ros.outputs import Outputs
from cwatr.robotics.ros.parameters import PARAMETERS, checked, controls_of, load_options_of
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.errors import CwatrError, UsageError
from cwatr.runtime.pictures.files import Sized
from cwatr.runtime.pictures.reading import Frame, least_side, read_frame

_DEBUG_SIDE = 540


class CaptionNode(LifecycleNode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("cwatr")
        self.values: dict[str, Any] = {}
        for name, parameter in PARAMETERS.items():
            # With static typing, rclpy would raise on `min_score: 1`.
            descriptor = ParameterDescriptor(description=parameter.help, dynamic_typing=True)
            value = self.declare_parameter(name, parameter.default, descriptor).value
            self.values[name] = checked(name, parameter.default if value is None else value)
        self.add_on_set_parameters_callback(self._set_parameters)
        self._loaded = ExitStack()
        self._stream: Stream | None = None
        self._images = self._newest = None
        self._last_frame, self._errors = time.monotonic(), 0
        self._idle = Health("OK", "unconfigured")
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # On the steady clock: simulated time stands still when the simulator does.
        self.create_timer(1.0, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def on_configure(self, state: Any) -> Any:
        try:
            self._load()
        except Exception as error:  # rclpy would swallow it without a word
            self._unload()
            self._idle = Health("ERROR", str(error))
            self.get_logger().error(str(error) if isinstance(error, CwatrError) else repr(error))
            return TransitionCallbackReturn.FAILURE
        self._idle = Health("OK", "inactive")
        return super().on_configure(state)

    def on_activate(self, state: Any) -> Any:
        # A remapping of "image" would not reach "image/compressed", so it is resolved first.
        topic, kind = self.resolve_topic_name("image"), Image
        if self.values["compressed"]:
            topic, kind = topic.removesuffix("/compressed") + "/compressed", CompressedImage
        policy = ReliabilityPolicy["RELIABLE" if self.values["reliable"] else "BEST_EFFORT"]
        qos = QoSProfile(depth=1, reliability=policy)
        self._images = self.create_subscription(kind, topic, self._receive, qos)
        self._last_frame = time.monotonic()
        self.get_logger().info(f"captioning {topic} on {self._captioner.device}")
        return super().on_activate(state)

    def on_deactivate(self, state: Any) -> Any:
        self._unsubscribe()
        return super().on_deactivate(state)

    def on_cleanup(self, state: Any) -> Any:
        self._unload()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._unload()
        super().destroy_node()

    def _load(self) -> None:
        values, loaded = self.values, self._loaded
        self._captioner = loaded.enter_context(Captioner.load(**load_options_of(values)))
        self._captioner.warm_up()
        self._outputs = Outputs(self)
        loaded.callback(self._outputs.destroy)
        options = {name: values[name] for name in ("steady", "skip_unchanged", "objects_only")}
        stream = Stream(self._captioner, self._publish, **options, **controls_of(values))
        self._stream = loaded.enter_context(stream)
        if self._outputs.cwatr_msgs:
            kind = import_module("cwatr_msgs.srv").Describe
            service = self.create_service(kind, "~/describe", self._describe)
            loaded.callback(self.destroy_service, service)

    def _unload(self) -> None:
        self._unsubscribe()
        self._loaded.close()
        self._stream, self._idle = None, Health("OK", "unconfigured")

    def _unsubscribe(self) -> None:
        if self._images:
            self.destroy_subscription(self._images)
        self._images = self._newest = None

    def _set_parameters(self, parameters: Sequence[Any]) -> Any:
        try:
            given = {x.name: checked(x.name, x.value) for x in parameters if x.name in PARAMETERS}
            values = self.values | given
            if self._stream:
                for name in given:
                    if not PARAMETERS[name].is_live and values[name] != self.values[name]:
                        raise UsageError(f"{name} can change only while the node is unconfigured")
                if controls_of(values) != controls_of(self.values):
                    self._stream.configure(**controls_of(values))
        except (CwatrError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.values = values
        return SetParametersResult(successful=True)

    def _receive(self, image: Any) -> None:
        self._newest, self._last_frame = image, time.monotonic()
        if self._stream:
            self._stream.submit_unread(partial(self._frame_of, image), image)

    def _picture_of(self, image: Any, at_least: int) -> Sized:
        return read_image(image, self.values["encoding"], self.values["bits"], at_least)

    def _frame_of(self, image: Any, side: int) -> Frame:
        picture, size = self._picture_of(image, least_side(side))
        return replace(read_frame(picture, side), size=size)

    def _publish(self, update: Update) -> None:
        if not self.context.ok():
            return
        if update.result is None:
            self._errors += 1
            self.get_logger().error(str(update.error), throttle_duration_sec=5.0)
            return
        image = update.stamp
        self._outputs.publish(
            image.header, update, update.result, lambda: self._picture_of(image, _DEBUG_SIDE)[0]
        )

    def _describe(self, request: Any, response: Any) -> Any:
        asked = {name: getattr(request, name) for name in ("detail", "names", "required")}
        controls: Any = controls_of(self.values) | {name: x for name, x in asked.items() if x}
        pipeline, image = pipeline_of(self._captioner), self._newest
        if image is None or self._silence() > self.values["no_frames_seconds"]:
            response.message = "no recent frame" if self._images else "the node is inactive"
            return response
        try:
            frame = self._frame_of(image, self._captioner.bundle.side)
            (result,) = pipeline.run([frame], pipeline.request(controls))
        except (CwatrError, OSError) as error:
            response.message = str(error)
            return response
        response.caption = messages.caption(self._outputs.cwatr_msgs, image.header, result)
        response.success = True
        return response

    def _silence(self) -> float:
        return time.monotonic() - self._last_frame

    def _report(self) -> None:
        health, values = self._idle, dict[str, object]()
        if self._stream and self._images:
            latest, topic = self._stream.latest, self._images.topic_name
            health = Health.of(latest)
            if self._silence() > self.values["no_frames_seconds"]:
                health = Health.of_silence(topic, self._silence(), self.count_publishers(topic))
                self.get_logger().warning(health.message, throttle_duration_sec=10.0)
            values = {
                "frames": self._stream.submitted,
                "dropped": self._stream.dropped,
                "errors": self._errors,
                "age_ms": round(latest.age * 1e3, 1) if latest else "",
                "device": f"{self._captioner.device} {self._captioner.precision}",
            }
        status = DiagnosticStatus(name=self.get_fully_qualified_name(), message=health.message)
        status.level = getattr(DiagnosticStatus, health.level)
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)
