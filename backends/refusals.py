"""What the NumPy and CuPy backends say of invalid boxes, indices and edges."""

EDGE_WEIGHT = "edge weights must be positive"
SECOND_LOOP = "no node may have more than one self loop"


def invalid_box(batch: int, is_ordered: bool) -> str:
    order = ", with x2 >= x1 and y2 >= y1" if is_ordered else ""
    return f"each box needs a whole batch index in [0, {batch}) and finite corners{order}"


def stray_index(area: int) -> str:
    return f"indices must lie in [0, {area})"


def stray_edge(nodes: int) -> str:
    return f"edges must join nodes in [0, {nodes})"
