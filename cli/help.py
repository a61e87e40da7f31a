"""A command's --help. Typer's own shows Python's types, which mean nothing to a user."""

from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Typer has moved the types of a context and a formatter between releases, so they are Any."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for each in self._parameters(ctx, "argument"):
            pieces.append(_argument_name(each) if each.required else f"[{_argument_name(each)}]")
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [each for each in self._parameters(ctx, "argument") if each.help]
        sections = {
            "Arguments": [(_argument_name(each), _described(each)) for each in arguments],
            "Options": [(_option_name(e), _described(e)) for e in self._parameters(ctx, "option")],
        }
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=24)

    def _parameters(self, ctx: Any, kind: str) -> list[Any]:
        found: list[Any] = [each for each in self.get_params(ctx) if each.param_type_name == kind]
        return [each for each in found if not each.hidden]


def _argument_name(argument: Any) -> str:
    name: str = argument.metavar or argument.name.upper()
    return name if argument.nargs == 1 else f"{name}..."


def _option_name(option: Any) -> str:
    """Without a metavar, the flag's last word names its value: --tick-seconds SECONDS."""
    flags = ", ".join([*option.opts, *option.secondary_opts])
    if option.is_flag:
        return flags
    return f"{flags} {option.metavar or option.opts[0].rpartition('-')[2].upper()}"


def _described(parameter: Any) -> str:
    text, variables = parameter.help or "", parameter.envvar or []
    defaults = [f"${each}" for each in ([variables] if isinstance(variables, str) else variables)]
    is_option = parameter.param_type_name == "option"
    is_flag = is_option and parameter.is_flag
    if is_option and parameter.required:
        unless = f", unless {' or '.join(defaults)} is set" if defaults else ""
        return f"{text} Required{unless}.".strip()
    if isinstance(parameter.show_default, str):
        defaults.append(parameter.show_default)
    elif parameter.show_default and not is_flag and parameter.default not in (None, ""):
        defaults.append(str(parameter.default))
    return f"{text} Default: {', else '.join(defaults)}.".strip() if defaults else text
