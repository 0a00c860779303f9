"""Keeps `torch.compile` compiling.

Every case has new shapes, and after a few it would go eager without a word.
"""

import sys
from collections.abc import Callable

# More graphs than a default run asks for, and few enough that a long one stays within memory.
MOST_GRAPHS = 1000


def without_eager_fallback[Result](call: Callable[[], Result]) -> Result:
    if (dynamo := sys.modules.get("torch._dynamo")) is None:
        return call()
    config = dynamo.config
    config.recompile_limit = config.accumulated_recompile_limit = MOST_GRAPHS
    config.suppress_errors = False
    config.fail_on_recompile_limit_hit = True
    try:
        return call()
    except dynamo.exc.FailOnRecompileLimitHit:
        dynamo.reset()
    return call()
