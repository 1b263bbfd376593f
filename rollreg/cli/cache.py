"""`rollreg cache`."""

from dataclasses import asdict

import click

from rollreg.cli.options import json_option
from rollreg.cli.output import say, say_json, say_table
from rollreg.sources.cache.entries import cache_entries, cache_folder, clear_cache
from rollreg.sources.cache.eviction import cache_limit
from rollreg.support.values import size_text


@click.command()
@click.argument("action", type=click.Choice(["list", "clear"]), default="list")
@json_option
def cache(action: str, as_json: bool) -> None:
    """List or clear the data cache.

    It holds decoded rows, inflated files, indexes and downloads, which are made again when needed.
    ROLLREG_CACHE names its folder, and ROLLREG_CACHE_LIMIT bounds its size, as in 50GB.
    """
    entries = clear_cache() if action == "clear" else cache_entries()
    limit = cache_limit(cache_folder())
    if as_json:
        say_json(
            {
                "folder": cache_folder(),
                "limit": limit,
                "entries": [asdict(entry) for entry in entries],
            }
        )
        return
    if action == "list":
        say_table((size_text(entry.size), entry.purpose, entry.source) for entry in entries)
    total = size_text(sum(entry.size for entry in entries))
    say(f"{'Removed ' * (action == 'clear')}{len(entries)} entries, {total}, in {cache_folder()}")
    if action == "list":
        say(f"Its limit is {size_text(limit)}")
