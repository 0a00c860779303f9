"""The spec against ONNX's node tests and PyTorch's OpInfo samples, loaded from the installed packages."""

from collections import Counter

import numpy as np
import pytest
from peer_onnx import onnx_cases
from peer_opinfo import opinfo_cases

from convspec.spec.errors import ArgumentError

# What the spec's rules may refuse. Anything else that they refuse is our mistake.
REFUSALS = (
    "coordinates must be one of",
    "padding_within_half_a_kernel",
    "L must be an integer of at least 1",
)


def outcome(peer):
    if peer.lacking:
        return peer.lacking
    try:
        case = peer.as_case()
    except ArgumentError as error:
        return next((refusal for refusal in REFUSALS if refusal in str(error)), f"WRONG: {error}")
    pairs = [(case.outputs[case.call.operator.family.differentiated], peer.output)]
    if peer.gradients:
        gradients = case.forward.gradients(case.tensors["grad"])
        pairs += [(gradients[name], values) for name, values in peer.gradients.items()]
    for expected, theirs in pairs:
        # ONNX lists some results to four digits, or in float16, so its own tolerance comes on top of the bound.
        allowed = (
            expected.bound
            + expected.slack
            + (not peer.gradients) * (peer.atol + peer.rtol * np.abs(theirs))
        )
        if (
            theirs.shape != expected.value.shape
            or not (np.abs(theirs - expected.value) <= allowed).all()
        ):
            return f"WRONG: {peer.name} {peer.attributes}"
    return "agrees"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("source", "share"), [(onnx_cases, 0.7), (opinfo_cases, 0.95)])
def test_the_spec_agrees_with_every_case_it_can_express(source, share):
    outcomes = Counter(outcome(case) for case in source() if case.layout == "contiguous")
    print(outcomes.total(), dict(outcomes))
    assert [text for text in outcomes if text.startswith("WRONG")] == []
    assert outcomes["agrees"] > share * outcomes.total()
