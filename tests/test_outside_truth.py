"""The spec against ONNX's node tests and PyTorch's OpInfo samples, from the installed packages."""

import warnings
from collections import Counter
from dataclasses import replace
from multiprocessing import get_context
from pkgutil import resolve_name

import numpy as np
import pytest

from convspec.spec.errors import ArgumentError

# What the spec's rules may refuse. Anything else that they refuse is our mistake.
REFUSALS = (
    "coordinates must be one of",
    "padding_within_half_a_kernel",
    "bicubic_is_planar",
    "L must be an integer of at least 1",
)
# The spec would take gigabytes over a larger output at once.
LARGEST_WHOLE = 100_000


def batch_items(peer):
    """A large case is judged one item at a time, unless its items share a weight."""
    if peer.output.size <= LARGEST_WHOLE or "weight" in peer.tensors:
        return [peer]

    def item(arrays, number):
        return {name: values[number : number + 1] for name, values in arrays.items()}

    return [
        replace(
            peer,
            tensors=item(peer.tensors, number),
            gradients=item(peer.gradients, number),
            output=peer.output[number : number + 1],
        )
        for number in range(len(peer.output))
    ]


def agrees(peer):
    case = peer.as_case()
    pairs = [(case.outputs[case.operator.family.differentiated], peer.output)]
    if peer.gradients:
        gradients = case.forward.gradients(case.tensors["grad"])
        pairs += [(gradients[name], values) for name, values in peer.gradients.items()]
    for expected, theirs in pairs:
        if theirs.shape != expected.value.shape:
            return False
        allowed = expected.bound + expected.slack
        if not peer.gradients:
            # ONNX lists some results to four digits, or in float16.
            allowed = allowed + peer.atol + peer.rtol * np.abs(theirs)
        if not (np.abs(theirs - expected.value) <= allowed).all():
            return False
    return True


def outcome(peer):
    if peer.lacking:
        return peer.lacking
    try:
        is_right = all(map(agrees, batch_items(peer)))
    except ArgumentError as error:
        return next((refusal for refusal in REFUSALS if refusal in str(error)), f"WRONG: {error}")
    return "agrees" if is_right else f"WRONG: {peer.name} {peer.attributes}"


def outcomes_of(source):
    warnings.simplefilter("ignore")
    cases = resolve_name(source)()
    return Counter(outcome(case) for case in cases if case.layout == "contiguous")


@pytest.mark.parametrize(
    ("source", "share"), [("peer_onnx:onnx_cases", 0.7), ("peer_opinfo:opinfo_cases", 0.95)]
)
def test_the_spec_agrees_with_every_case_it_can_express(monkeypatch, source, share):
    # OpInfo takes most of a gigabyte, which a process of its own gives back.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with get_context("spawn").Pool(1) as pool:
        outcomes = pool.apply(outcomes_of, [source])
    print(outcomes.total(), dict(outcomes))
    assert [text for text in outcomes if text.startswith("WRONG")] == []
    assert outcomes["agrees"] > share * outcomes.total()
