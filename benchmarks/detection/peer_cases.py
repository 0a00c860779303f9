"""A test case from another suite, in this project's terms."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.requests import request_for
from convspec.conformance.judging.runner import Runner
from convspec.conformance.worker.protocol import Passes
from convspec.spec.arguments import GRAD
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import PRECISIONS, Array


@dataclass
class PeerCase:
    name: str
    op: str
    tensors: dict[str, Array]
    """With `grad` if gradients are expected."""
    attributes: dict[str, Any]
    output: Array
    rtol: float
    atol: float
    gradients: dict[str, Array] = field(default_factory=dict)
    layout: str = "contiguous"
    lacking: str = ""
    """The option of the case that the spec does not have, if any."""

    def as_case(self) -> Case:
        """Raises ArgumentError if the spec does not allow it."""
        shapes = {name: tensor.shape for name, tensor in self.tensors.items() if name != GRAD}
        call = operator_named(self.op).bind(shapes, self.attributes)
        return Case(
            call,
            PRECISIONS["float32"],
            self.tensors,
            dict.fromkeys(self.tensors, self.layout),
        )

    def passes(self, runner: Runner) -> bool:
        case = self.as_case()
        if not runner.backend.domains[self.op].admits(case.call):
            return True
        first_output = case.call.operator.family.differentiated
        for is_backward, wanted in ((False, {first_output: self.output}), (True, self.gradients)):
            if wanted:
                passes: Passes = "backward" if is_backward else "forward"
                request = request_for(runner.backend, case, passes, is_blind=True)
                reply = runner.worker.call(request)
                arrays = reply.gradients if is_backward else reply.outputs or {}
                # PyTorch's gradcheck allows a relative error of 1e-3.
                rtol = max(self.rtol, 1e-3 * is_backward)
                for name, right in wanted.items():
                    if name not in arrays or arrays[name].shape != right.shape:
                        return False
                    if not np.allclose(arrays[name], right, rtol, self.atol, equal_nan=True):
                        return False
        return True
