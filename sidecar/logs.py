"""The daemon's log: a fixed message, and its details as keyword arguments."""

import logging
from collections.abc import MutableMapping
from typing import Any


class _WithDetails(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return msg, {"exc_info": kwargs.pop("exc_info", None), "extra": {"details": dict(kwargs)}}


log = _WithDetails(logging.getLogger("opwatch"))
