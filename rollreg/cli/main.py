"""The `rollreg` command: finding subcommands, and turning errors into messages."""

import warnings
from typing import Any

import click

from rollreg import __version__
from rollreg.api import default_registry
from rollreg.cli import (
    cache,
    check,
    converting,
    datasets,
    demo,
    formats,
    info,
    new_plugin,
    show,
    stats,
    transforms,
)
from rollreg.cli.options import PAIR
from rollreg.cli.output import tell
from rollreg.errors import RollregError, UsageError
from rollreg.formats.claims import Claim, Claims
from rollreg.formats.registry import loaded_plugins
from rollreg.sources.credentials import without_credentials
from rollreg.support.names import suggestion
from rollreg.support.text import printable


class _Commands(click.Group):
    """The built-in commands and those of plugins, with errors shown as messages."""

    def _of_plugins(self) -> Claims[click.Command]:
        claims = [
            Claim(str(command.name), command, plugin)
            for plugin in loaded_plugins(default_registry)
            for command in plugin.commands
        ]
        return Claims("command", claims)

    def list_commands(self, ctx: click.Context) -> list[str]:
        added = (
            claim.full_names()[0] if name in self.commands else name
            for name, claim in self._of_plugins().listed.items()
        )
        return sorted({*self.commands, *added})

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self.get_command(ctx, name)):
            ctx.fail(f"No such command {name!r}.{suggestion(name, self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._of_plugins().get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: tell(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except click.UsageError as error:
                if advice := _advice_on_format_options(error):
                    raise click.UsageError(printable(advice), error.ctx) from None
                # It quotes the arguments, which may be private URLs or any file names.
                shown = without_credentials(error.message)
                if shown == error.message and shown.replace("\n", "").isprintable():
                    raise
                message = printable(without_credentials(error.format_message()))
                raise click.UsageError(message, error.ctx) from None
            except BrokenPipeError:
                raise  # click ends quietly, as `rollreg check | head` should.
            except (RollregError, OSError) as error:
                tell(f"Error: {error}")
                _tell_notes(error)
                ctx.exit(2 if isinstance(error, UsageError) else 1)
            except MemoryError as error:
                tell(f"Error: out of memory. {error}".strip())
                _tell_notes(error)
                ctx.exit(1)
            except KeyboardInterrupt as error:
                _tell_notes(error)
                tell("Interrupted.")
                ctx.exit(130)


def _tell_notes(error: BaseException) -> None:
    """Print the notes that a traceback would show, such as how much work is kept."""
    for note in getattr(error, "__notes__", ()):
        tell(f"{note.rstrip('.')}.")


def _advice_on_format_options(error: click.UsageError) -> str:
    """Return advice for an unknown flag like `--fps`, which is a natural guess for `-w fps=`."""
    if not isinstance(error, click.NoSuchOption) or error.possibilities or not error.ctx:
        return ""
    key = error.option_name.lstrip("-")
    forms = sorted(
        f"{p.opts[0]} {key}=VALUE" for p in error.ctx.command.params if p.metavar == PAIR
    )
    advice = f"No such option {error.option_name!r}. A format's option is {' or '.join(forms)}."
    return advice if forms else ""


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="rollreg")
def main() -> None:
    """Open, check and convert robot-learning and RL rollouts.

    A SOURCE is a path, a zip, a URL or a dataset's name. Bad data exits with 1, and bad usage
    with 2. To try it out: `rollreg sample calvin data`, and then `rollreg info data`.
    """


for _command in (
    cache.cache,
    converting.convert,
    datasets.datasets,
    demo.demo,
    formats.formats,
    formats.sample,
    check.check,
    info.info,
    stats.stats,
    new_plugin.new_plugin,
    show.show,
    transforms.transforms,
):
    main.add_command(_command)
