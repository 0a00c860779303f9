"""Plans matrix products of views, and sums over all axes but one."""

from convspec.backends.cupy.moving import dense, planes, zero_sums
from convspec.backends.cupy.planning.launch import WARP
from convspec.backends.cupy.planning.plan import Plan, Product
from convspec.backends.cupy.planning.views import View

# Enough to keep a large card's memory busy, and few enough that their atomics cost little.
SUMMING_THREADS = 2**18
# cuBLAS counts rows and columns in 32 bits.
_LONGEST_ROW = 2**31 - 1


def leading_dimension(matrices: View) -> int | None:
    """The distance between rows, if they are row-major as cuBLAS needs."""
    _, rows, columns = matrices.shape
    _, row_step, column_step = matrices.steps
    if rows == 1:
        row_step = columns
    is_row_major = (column_step == 1 or columns == 1) and columns <= row_step <= _LONGEST_ROW
    return row_step if is_row_major else None


def multiply(plan: Plan, left: View, right: View, out: View, adds: bool = False) -> View:
    """Writes left @ right to `out`, or adds it. 16-bit operands are summed in float32.

    Each is a matrix or a batch of them. If the sum may have no terms, `adds` must be set.
    """
    if left.dtype != right.dtype:
        raise TypeError(f"all tensors must have one dtype, not {left.dtype} and {right.dtype}")
    if not (left.size and right.size):
        return out
    target = out if out.ndim == 3 else out[None]
    left, right = (_addressable(plan, operand, len(target)) for operand in (left, right))
    if leading_dimension(target) is None:
        left, right, target = (view.swapaxes(1, 2) for view in (right, left, target))
    plan.steps.append(Product(left, right, target, adds))
    return out


def _addressable(plan: Plan, operand: View, batch: int) -> View:
    matrices = operand if operand.ndim == 3 else operand[None]
    has_rows = leading_dimension(matrices) or leading_dimension(matrices.swapaxes(1, 2))
    if not has_rows or matrices.steps[0] < 0:
        matrices = dense(plan, matrices)
    return matrices.broadcast_to((batch, *matrices.shape[1:]))


def channel_sums(plan: Plan, values: View) -> View:
    """Of (outer, channel, inner), over the first and the last."""
    if values.shape[1:] == (1, 1):
        values = values.transpose(2, 1, 0)
    outer, channels, inner = values.shape
    sums = zero_sums(plan, (channels,), values.dtype)
    if values.size:
        per_channel = max(SUMMING_THREADS // channels, WARP)
        lanes = 1 if inner < WARP else min(inner, per_channel) // WARP * WARP
        parts = min(per_channel // lanes, outer)
        plan.launch("channel_sums", parts * channels * lanes, values, sums, lanes, parts)
    return sums


def bias_gradient(plan: Plan, grad: View, bias: View | None) -> dict[str, View]:
    """From (N, C, *size), in one pass if it is contiguous or channels-last."""
    if bias is None:
        return {}
    channels = grad.shape[1]
    if grad.moveaxis(1, -1).is_dense:
        rows = grad.moveaxis(1, -1).reshape(grad.size // channels, channels, 1)
    else:
        rows = planes(plan, grad)
    return {"bias": channel_sums(plan, rows)}
