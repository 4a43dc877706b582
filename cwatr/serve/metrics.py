"""What `GET /metrics` reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "cwatr_requests", "Replies to requests for captions", ["status"], registry=registry
        )
        self.seconds = Histogram(
            "cwatr_request_seconds", "From the headers to a reply of 200", registry=registry
        )
        self.batches = Histogram(
            "cwatr_batch_pictures",
            "Pictures that a worker got at once",
            buckets=[2**power for power in range(8)],
            registry=registry,
        )
        self.waiting = Gauge(
            "cwatr_waiting_pictures", "Pictures that wait for a worker", registry=registry
        )
        self.lost = Counter("cwatr_workers_lost", "Workers that failed", registry=registry)
