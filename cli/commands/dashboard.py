"""`goodstream dashboard`"""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from goodstream.cli.arguments import BucketOption, PriceOption, parse_prices
from goodstream.cli.errors import UsageError, warn
from goodstream.storage.results import Results

DashboardPort = Annotated[
    int | None,
    typer.Option(min=0, max=65_535, help="0 is any free port.", show_default="8087 if it is free"),
]
DashboardHost = Annotated[
    str, typer.Option(help="There is no login: whoever can reach it sees every job.")
]
LOOPBACK = "127.0.0.1"


def dashboard(
    bucket: BucketOption,
    port: DashboardPort = None,
    host: DashboardHost = LOOPBACK,
    price: PriceOption = None,
) -> None:
    """Serve the fleet, job and CI views from a bucket, until Ctrl-C."""
    from goodstream.dashboard.server import ListenError, listen

    results, prices = Results(bucket), parse_prices(price)
    # A wrong bucket is an error now, and not on the page.
    results.tolerant(warn).health()
    try:
        with listen(results, host, port, prices) as server, suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            print("Serving until Ctrl-C.", file=sys.stderr)
            server.serve_forever()
    except ListenError as error:
        raise UsageError(str(error)) from None
