"""Packaging. Each top-level folder with a `py.typed` becomes a subpackage of `goodstream`.

Bare names such as `pipeline` and `protos` would collide with other projects' modules and
protobuf descriptors.
"""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = [marker.parent.name for marker in sorted(Path(__file__).parent.glob("*/py.typed"))]

PIPELINE = [
    "apache-beam[gcp]>=2.78,<2.79",
    "google-cloud-monitoring>=2.27",
    "google-cloud-monitoring-dashboards>=2.18",
]
EXAMPLES = ["jax>=0.10", "optax>=0.2.4", "orbax-checkpoint>=0.12"]
DEMO = [*PIPELINE, *EXAMPLES, "pytest>=8"]
TENSORBOARD = ["tensorboardX>=2.6"]
KUBERNETES = ["kubernetes>=31"]
DEV = [
    *DEMO,
    *TENSORBOARD,
    *KUBERNETES,
    "build",
    "duckdb",
    "import-linter",
    "ml-goodput-measurement==0.3.0",
    "mypy",
    "playwright",
    "promql-parser",
    "psutil",
    "pytest-xdist",
    "pyyaml",
    "ruff",
    "setuptools",
    "tensorboard",
    "types-grpcio",
    "types-protobuf",
]

setup(
    name="goodstream",
    version="0.1.0",
    description="Streaming goodput and test-duration monitoring for ML training and CI",
    python_requires=">=3.11",
    package_dir={f"goodstream.{folder}": folder for folder in FOLDERS},
    packages=[
        f"goodstream.{package}"
        for package in find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
    ],
    package_data={"": ["py.typed", "schemas/*", "*.pyi", "templates/*"]},
    install_requires=[
        "backports.zstd>=1.0; python_version < '3.14'",
        "google-cloud-pubsub>=2.21",
        "google-cloud-storage>=2.18",
        "google-crc32c>=1.5",
        "jinja2>=3.1",
        "msgspec>=0.19",
        "orjson>=3.9",
        "prometheus-client>=0.20",
        "protobuf>=4.25",
        "pydantic>=2.7",
        "rich>=13",
        "typer>=0.16",
    ],
    extras_require={
        "pipeline": PIPELINE,
        "examples": EXAMPLES,
        "demo": DEMO,
        "tensorboard": TENSORBOARD,
        "kubernetes": KUBERNETES,
        "dev": DEV,
    },
    entry_points={
        "console_scripts": ["goodstream = goodstream.cli.__main__:main"],
        "pytest11": ["goodstream = goodstream.ci.pytest_plugin"],
    },
)
