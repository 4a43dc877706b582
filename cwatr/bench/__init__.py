"""Benchmarks and self-tests that run from the installed package."""

from pathlib import Path

PHOTOS = Path(__file__).with_name("photos")
