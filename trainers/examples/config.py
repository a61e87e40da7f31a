"""The examples' settings, given as `name=value` arguments or environment variables."""

import sys
from typing import Any, NoReturn, Self

from pydantic import Field, model_validator

from goodstream.trainers import GoodputConfig


class TrainConfig(GoodputConfig):
    """What every recipe has. One that needs more subclasses it."""

    steps: int = Field(200, gt=0, description="Steps are numbered from 0.")
    batch_size: int = Field(16, gt=0, description="The device count must divide it.")
    sequence_length: int = Field(64, gt=0, description="The model's context, in characters.")
    learning_rate: float = Field(3e-3, gt=0, allow_inf_nan=False, description="For AdamW.")
    seed: int = Field(0, ge=0, description="For the first weights and the data.")

    layers: int = Field(2, gt=0, description="The model's depth.")
    width: int = Field(96, gt=0, description="The model's width.")
    heads: int = Field(4, gt=0, description="Attention heads. They must divide the width.")

    checkpoint_dir: str = Field("", description="A folder or gs:// path to save in, resume from.")
    checkpoint_period: int = Field(50, gt=0, description="Steps between checkpoints.")
    hang_at_step: int | None = Field(None, ge=0, description="Start this step and never end it.")

    distributed: bool = Field(False, description="Join the other hosts of a slice or cluster.")
    coordinator_address: str | None = Field(
        None, pattern=r"^.+:\d+$", description="HOST:PORT, if JAX cannot detect the cluster."
    )
    num_processes: int = Field(1, gt=0, description="With coordinator_address: how many join.")
    process_id: int = Field(0, ge=0, description="With coordinator_address: which one this is.")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.process_id >= self.num_processes:
            raise ValueError(f"process_id must be less than num_processes ({self.num_processes})")
        if self.num_processes > 1 and not self.coordinator_address:
            raise ValueError("num_processes needs coordinator_address")
        if self.coordinator_address and not self.distributed:
            raise ValueError("coordinator_address needs distributed=true")
        return self

    @classmethod
    def from_command_line(cls, description: str) -> Self:
        """Exits after `--help`, or with status 2 and a message if an argument is wrong."""
        if {"-h", "--help"} & set(sys.argv[1:]):
            print(description, cls._help(), sep="\n")
            raise SystemExit(0)
        settings: dict[str, Any] = {}
        for argument in sys.argv[1:]:
            name, equals, value = argument.partition("=")
            if not equals or name.startswith("-"):
                refuse(f"{argument!r} is not name=value; --help lists the names")
            settings[name] = value
        try:
            return cls(**settings)
        except ValueError as error:
            refuse(str(error))

    @classmethod
    def _help(cls) -> str:
        training, goodput = [], []
        for name, field in cls.model_fields.items():
            default = str(field.default).lower() if field.default not in (None, [], {}) else ""
            if name in GoodputConfig.model_fields:
                goodput.append(f"  {name}={default.replace(' ', '')}")
            else:
                training.append(f"  {f'{name}={default}':<26}{field.description}")
        return "\n".join(
            [
                "Give a setting as name=value, or in the environment as GOODSTREAM_<NAME> or "
                "M_<NAME>. The defaults:",
                *("", "Training", *training),
                *("", "Goodput (see docs/recorder.md)", *goodput),
                "\nTo record, add: run_name=NAME goodput_destination=events.jsonl",
            ]
        )


def refuse(problem: str) -> NoReturn:
    """Ends the run over a bad setting. A job that has started is recorded as failed."""
    print(f"error: {problem}", file=sys.stderr)
    raise SystemExit(2)
