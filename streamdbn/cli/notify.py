"""`streamdbn notify`"""

import asyncio

from streamdbn.cli.running import run_until_stopped
from streamdbn.config import Config


def run_notifier(config: Config) -> None:
    async def deliver(stopping: asyncio.Event) -> None:
        from streamdbn.notify.service import notify  # slow, so only once a signal can be taken

        await notify(config, stopping)

    run_until_stopped(deliver)
