"""Makes the calls of one case on a backend, in order, and has each reply judged."""

from collections.abc import Iterable
from dataclasses import replace

from convspec.conformance.cases.case import Case
from convspec.conformance.judging.capabilities import Capabilities, read_capabilities
from convspec.conformance.judging.failure import GRADIENTS, Failure
from convspec.conformance.judging.outcome import FORWARD_ONLY, Gap, Outcome
from convspec.conformance.judging.replies import Exchange, judge_call, judge_gap, judge_reply
from convspec.conformance.judging.requests import request_for
from convspec.conformance.worker.protocol import Passes, Reply, Request
from convspec.conformance.worker.worker import Caller
from convspec.spec.arguments import BACKWARD
from convspec.spec.errors import ConvspecError
from convspec.spec.limits import TooLargeError
from convspec.spec.model.catalog import Catalog

REPEATS = 12
"""Autotuners and graph capture take over within a few calls."""


class Runner:
    def __init__(
        self, worker: Caller, backend: Capabilities, has_autodiff: Iterable[tuple[str, str]] = ()
    ) -> None:
        self.worker = worker
        self.backend = backend
        self._has_autodiff = set(has_autodiff)
        # The spec is evaluated while the backend works, unless that was in vain the last time.
        self._expects_outputs = True
        self._expects_gradients = True

    @classmethod
    def started(cls, worker: Caller, catalog: Catalog) -> "Runner":
        return cls(worker, read_capabilities(worker.backend, worker.start(), catalog))

    def has_autodiff(self, operator: str, dtype: str) -> bool:
        """Whether autodiff has given gradients there. From then on it must."""
        return (operator, dtype) in self._has_autodiff

    def restart_with(self, calls: Iterable[Request]) -> None:
        """Makes the calls in a fresh process."""
        self.worker.stop()
        for request in calls:
            self.worker.call(request)

    def run(self, case: Case, timeout: float | None = None, with_gradients: bool = True) -> Outcome:
        if not case.is_judged:
            return self._run_unjudged(case, timeout)
        case = self.backend.as_declared(case)
        wants_gradients = with_gradients and bool(case.differentiable)
        has_function = self.backend.has_backward_function(case.operator.name)
        backward = None
        if wants_gradients and has_function and case.backward_first:
            backward = self._call_backward(case, timeout)

        request = request_for(self.backend, case)
        evaluate = (lambda: case.outputs) if self._expects_outputs else None
        reply = self.worker.call(request, timeout, meanwhile=evaluate)
        self._expects_outputs = reply.kind != "declined"
        if reply.kind == "declined":
            return Outcome(declined=reply.detail, seconds=reply.seconds)
        outcome = self.judge(Exchange(case, request, reply))

        # Wrong values do not keep the gradients from being judged, or a known failure would hide
        # theirs.
        if wants_gradients and reply.kind == "ok" and not outcome.has_failure("shape"):
            outcome = self._with_gradients(outcome, case, timeout, backward)
        for request in self._further_requests(case, outcome):
            if outcome.allows_more_calls:
                outcome += self.judge(Exchange(case, request, self.worker.call(request, timeout)))
        return outcome

    def run_if_within_limits(
        self, case: Case, timeout: float | None = None, with_gradients: bool = True
    ) -> Outcome:
        """For a case that is large by our own choice, where a spec's limits are no fault of its."""
        try:
            return self.run(case, timeout, with_gradients)
        except ConvspecError as error:
            if not isinstance(error.__cause__, TooLargeError):
                raise
            # The spec was evaluated during a call, whose reply is still to come.
            self.worker.stop()
            return Outcome(limit="too large for the spec")

    def judge(self, exchange: Exchange) -> Outcome:
        request = exchange.request
        has_autodiff = self.has_autodiff(request.operator, request.dtype)
        return judge_reply(exchange, self.backend, has_autodiff)

    def _call_backward(
        self, case: Case, timeout: float | None, wanted: tuple[str, ...] | None = None
    ) -> Exchange:
        request = request_for(self.backend, case, "backward", wanted)
        evaluate = (lambda: case.gradients) if self._expects_gradients else None
        reply = self.worker.call(request, timeout, meanwhile=evaluate)
        self._expects_gradients = reply.kind == "ok"
        return Exchange(case, request, reply)

    def _with_gradients(
        self, outcome: Outcome, case: Case, timeout: float | None, backward: Exchange | None
    ) -> Outcome:
        """`backward` is the backward call, if it has been made already."""
        operator = case.operator.name
        if not self.backend.may_have_gradients(operator):
            gap = Gap(GRADIENTS, f"{FORWARD_ONLY}; there is no {operator}{BACKWARD}")
            request = request_for(self.backend, case, "backward", is_blind=True)
            never_made = Exchange(case, request, Reply("no_gradient"))
            return outcome + judge_gap(gap, never_made, self.backend)
        backward = backward or self._call_backward(case, timeout)
        of_backward = self.judge(backward)
        outcome += of_backward
        if backward.reply.kind != "ok" or self.backend.has_backward_function(operator):
            return outcome
        self._has_autodiff.add((operator, case.precision.name))
        is_partly_frozen = case.trained != case.differentiable
        wrong = {failure.tensor for failure in of_backward.failures}
        can_show_more = any(f"d{name}" not in wrong for name in case.trained)
        if is_partly_frozen and can_show_more and of_backward.allows_more_calls:
            outcome += self.judge(self._call_backward(case, timeout, case.trained))
        return outcome

    def _further_requests(self, case: Case, outcome: Outcome) -> list[Request]:
        backend = self.backend
        if case.usage == "repeated":
            return [request_for(backend, case, usage=case.usage)] * REPEATS
        if case.usage == "inference" and backend.is_torch:
            return [request_for(backend, case, usage=case.usage)]
        if case.usage == "queued" and backend.description.has_stream:
            requests = [request_for(backend, case, usage=case.usage)]
            if outcome.has_gradients(case.operator):
                requests.append(request_for(backend, case, "backward", usage=case.usage))
            return requests
        uses_autograd = backend.is_torch and not backend.has_backward_function(case.operator.name)
        if case.usage == "twice" and uses_autograd and outcome.has_gradients(case.operator):
            return [request_for(backend, case, "backward", usage=case.usage)]
        return []

    def run_blind(self, case: Case, timeout: float | None, with_gradients: bool = True) -> Outcome:
        """Makes the case's calls without evaluating the spec, and so without judging any value."""

        def call(passes: Passes) -> Exchange:
            request = request_for(self.backend, case, passes, is_blind=True)
            return Exchange(case, request, self.worker.call(request, timeout))

        forward = call("forward")
        reply = forward.reply
        if reply.kind == "declined":
            return Outcome(declined=reply.detail)
        outcome = judge_call(forward)
        if reply.kind != "ok":
            return outcome
        if case.demand == "refuse":
            message = "the call returned, but should raise"
            failure = Failure("accepted", None, message, output=reply.output)
            return replace(outcome, failures=(failure,))
        may_have_gradients = self.backend.may_have_gradients(case.operator.name)
        if with_gradients and case.differentiable and may_have_gradients:
            outcome += judge_call(call("backward"))
        return outcome

    def _run_unjudged(self, case: Case, timeout: float | None) -> Outcome:
        """Raising is always right here, unless it leaves the process unusable."""
        outcome = self.run_blind(case, timeout)
        failures = tuple(
            replace(failure, message=f"{case.about}, and {failure.message}")
            for failure in outcome.failures
            if failure.kind != "exception" or failure.ends_worker
        )
        return replace(outcome, failures=failures)
