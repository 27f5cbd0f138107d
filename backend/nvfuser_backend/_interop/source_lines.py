"""Where in the user's program a node came from."""

import functools
import operator
import os
import re
from pathlib import Path

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(?!File ")(.*))?')
_LIBRARIES = tuple(f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, Path(__file__).parents[1]))


@functools.lru_cache(maxsize=1024)
def _innermost_own_line(trace: str) -> str:
    frames = [frame for frame in _FRAME.findall(trace) if not frame[0].startswith(_LIBRARIES)]
    # C++ takes only valid UTF-8, which a path need not be.
    return "{}:{}: {}".format(*frames[-1]).encode(errors="replace").decode() if frames else ""


def source_line(node: Node) -> str:
    """As "path:number: code", or empty. A backward node has the line of its forward op."""
    # The partitioner wraps a checkpoint's random ops in nodes whose results alone keep the trace.
    traces = (user.stack_trace for user in node.users if user.target is operator.getitem)
    return _innermost_own_line(node.stack_trace or next(filter(None, traces), ""))
