"""A backend under test: what it accepts, and what becomes of one case on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from math import inf, prod

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, feasible_layout
from convspec.backends.loading import SETTINGS
from convspec.conformance.case import GRAD, Case
from convspec.conformance.domain import Domain, keywords_named
from convspec.conformance.judge import Accuracy, Failure, judge
from convspec.conformance.protocol import Reply, Request
from convspec.conformance.report import BackendInfo
from convspec.conformance.stored import StoredCase
from convspec.conformance.worker import Caller
from convspec.spec.catalog import Catalog, select
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.evaluation import Expected
from convspec.spec.precision import Array
from convspec.spec.syntax import Place

_TRIES_IF_ERRATIC = 30
GRADIENTS = "gradients"
"""What a failure names as its tensor when the backward call as a whole went wrong."""


class OutOfDomainError(ConvspecError):
    pass


def is_backward(failure: Failure, case: Case) -> bool:
    return failure.tensor is not None and failure.tensor not in case.call.operator.spec.outputs


@dataclass
class Trial:
    """What became of one case on one backend."""

    declined: str | None = None
    failures: list[Failure] = field(default_factory=list)
    accuracy: Accuracy = field(default_factory=Accuracy)
    observed: dict[str, tuple[Expected, Array]] = field(default_factory=dict)
    not_exercised: list[str] = field(default_factory=list)
    seconds: float = 0.0
    is_excused: bool = False
    """A known failure covers something that went wrong."""

    def left_out(self, tensor: str | None) -> str | None:
        """Why this trial says nothing about a result, if it does not."""
        if self.declined is not None:
            return self.declined or "no reason given"
        if self.failures or tensor is None or tensor in self.observed:
            return None
        return next((gap for gap in self.not_exercised if gap.startswith((GRADIENTS, f"{tensor}:"))), None)


def until_it_fails(run: Callable[[], Trial], repeats: bool) -> Trial:
    """A failure that came and went gets many tries."""
    trial = run()
    for _ in range(0 if repeats else _TRIES_IF_ERRATIC - 1):
        if trial.failures or trial.declined is not None:
            break
        trial = run()
    return trial


class Subject:
    def __init__(self, worker: Caller, catalog: Catalog) -> None:
        self.name, self.worker = worker.backend, worker
        self.description = worker.start()
        self.domains: dict[str, Domain] = {}
        self.backward_keywords: dict[str, frozenset[str]] = {}
        self.investigation_seconds: dict[str, float] = defaultdict(float)
        """By operator."""
        self.deadline = inf
        """When investigations must end, on the monotonic clock."""
        self._has_declined = self._is_forward_only = False
        try:
            self._read_functions(catalog)
        except ConvspecError as error:
            raise ConvspecError(f"{self.name}: {error}") from None

    def _read_functions(self, catalog: Catalog) -> None:
        signatures, supports = self.description.signatures, dict[str, str]()
        for key, condition in self.description.supports.items():
            try:
                supports |= {operator.name: condition for operator in select(catalog, [key])}
            except ConvspecError as error:
                raise ConvspecError(f"SUPPORTS: {error}") from None
        for name, operator in catalog.items():
            backward = f"{name}_backward"
            if name in signatures:
                keywords = keywords_named(operator, name, signatures[name], ())
                place = Place(f"SUPPORTS[{name!r}]")
                self.domains[name] = Domain.restricted(operator, keywords, supports.get(name, ""), place)
            if backward in signatures:
                if name not in signatures:
                    raise ConvspecError(f"it defines {backward} but not {name}")
                self.backward_keywords[name] = keywords_named(operator, backward, signatures[backward], (GRAD,))
        if not self.domains:
            hints = self.near_misses(catalog) or ["`convspec list` gives the names."]
            raise ConvspecError(f"it defines no function named after an operator. {' '.join(hints)}")

    def info(self, catalog: Catalog) -> BackendInfo:
        about = self.description
        return BackendInfo(
            name=self.name,
            arrays=about.arrays,
            versions=about.versions,
            emulated=about.is_emulated,
            notes=self.near_misses(catalog),
        )

    def near_misses(self, catalog: Catalog) -> list[str]:
        """Functions, settings and parameters that look meant for us but are ignored."""
        signatures, others = self.description.signatures, self.description.other_names
        meant = [*SETTINGS, *(name + end for name in catalog for end in ("", "_backward"))]
        pairs = [(name, [m for m in meant if m not in (*signatures, *others)]) for name in others if name not in meant]
        for op, domain in self.domains.items():
            parameters = list(signatures[op].parameters)[len(domain.operator.required_inputs) :]
            unnamed = [keyword for keyword in domain.operator.keywords if keyword not in domain.keywords]
            pairs += [(name, unnamed) for name in parameters if name not in domain.keywords]
        return [
            f"Should {name} be named {close[0]}?"
            for name, choices in pairs
            if (close := get_close_matches(name if name.isupper() else name.lower(), choices, n=1, cutoff=0.85))
        ]

    def request(self, case: Case, backward: bool = False) -> Request:
        operator = case.call.operator
        keywords = self.domains[operator.name].keywords
        tensors, results = case.inputs, tuple(operator.spec.outputs)
        if backward:
            keywords = self.backward_keywords.get(operator.name, keywords)
            results = tuple(name for name in operator.spec.gradients if name in tensors)
            tensors[GRAD] = case.grad
        layouts = case.wished_layouts if self.description.has_layouts else {}
        return Request(
            operator.name,
            case.precision.name,
            {
                name: (values, feasible_layout(values, layouts.get(name, CONTIGUOUS)))
                for name, values in tensors.items()
            },
            operator.required_inputs,
            {name: case.call.values.get(name) for name in operator.keywords if name in keywords},
            results,
            case.call.variables,
            {name: case.margin(name) for name in tensors},
            tuple(prod(case.call.shapes[name]) for name in results) if case.is_judged else (),
        )

    def restore(self, stored: StoredCase) -> Case:
        """Raises OutOfDomainError if this backend does not take it."""
        if stored.op not in self.domains or stored.dtype not in self.description.dtypes:
            raise OutOfDomainError(f"it has no {stored.op} in {stored.dtype}")
        case = stored.restore(self.domains[stored.op].operator)
        if case.demand != "refuse" and not self.domains[stored.op].admits(case.call):
            raise OutOfDomainError("the case is outside SUPPORTS, or needs a keyword that the function does not name")
        return case

    def restore_calls(self, calls: Iterable[StoredCase]) -> list[Request]:
        """Those that this backend takes. They are not judged, so their tensors are sent as they are."""
        requests = []
        for stored in calls:
            with suppress(OutOfDomainError):
                case = replace(self.restore(stored.model_copy(update={"demand": "refuse"})), demand="survive")
                requests.append(self.request(case, GRAD in stored.tensors))
        return requests

    def repeat(self, calls: Iterable[Request]) -> None:
        """Makes the calls in a fresh process."""
        self.worker.stop()
        for request in calls:
            self.worker.call(request)

    def run(self, case: Case, timeout: float | None = None, with_gradients: bool = True) -> Trial:
        if not case.is_judged:
            return self._run_unjudged(case, timeout)
        trial, spec, early = Trial(), case.call.operator.spec, None
        with_gradients &= any(name in case.call.given for name in spec.gradients)
        if with_gradients and case.backward_first and case.call.operator.name in self.backward_keywords:
            early = self.worker.call(self.request(case, backward=True), timeout)
        # The spec is evaluated while the backend works, unless that has just been in vain.
        reply = self.worker.call(self.request(case), timeout, lambda: self._has_declined or case.outputs)
        self._has_declined = reply.kind == "declined"
        if reply.kind == "declined":
            return Trial(declined=reply.detail, seconds=reply.seconds)
        self.judge_outputs(case, reply, trial)
        if with_gradients and not trial.failures:
            self._run_backward(case, timeout, trial, early)
        return trial

    def judge_outputs(self, case: Case, reply: Reply, trial: Trial) -> None:
        if self._returned(reply, None, trial):
            for name, output in case.call.operator.spec.outputs.items():
                if name in reply.arrays:
                    self._judge(name, case.outputs[name], reply.arrays[name], case, reply, trial, output.type == "int")
                else:
                    self._lacks(name, "it is not returned", trial, required=not output.optional)

    def _run_unjudged(self, case: Case, timeout: float | None) -> Trial:
        """Raising is always right here."""
        trial, reply = Trial(), self.worker.call(self.request(case), timeout)
        if reply.kind == "declined":
            return Trial(declined=reply.detail)
        if reply.kind != "exception" or reply.poisoned:
            self._returned(reply, None, trial)
        if reply.kind == "ok" and case.demand == "refuse":
            trial.failures = [Failure("accepted", None, "the call returned, but should raise", output=reply.output)]
        elif (
            reply.kind == "ok"
            and case.call.operator.spec.gradients
            and self.may_have_gradients(case.call.operator.name)
        ):
            reply = self.worker.call(self.request(case, backward=True), timeout)
            if reply.kind != "exception" or reply.poisoned:
                self._returned(reply, GRADIENTS, trial)
        trial.failures = [replace(f, message=f"{case.about}, and {f.message}") for f in trial.failures]
        return trial

    def may_have_gradients(self, operator: str) -> bool:
        return operator in self.backward_keywords or self.description.arrays not in ("numpy", "cupy")

    def _run_backward(self, case: Case, timeout: float | None, trial: Trial, early: Reply | None) -> None:
        operator = case.call.operator
        if not self.may_have_gradients(operator.name):
            self._lacks(GRADIENTS, f"forward only; there is no {operator.name}_backward", trial)
            return
        reply = early or self.worker.call(
            self.request(case, backward=True), timeout, lambda: self._is_forward_only or case.gradients
        )
        self._is_forward_only = reply.kind != "ok"
        self.judge_gradients(case, reply, trial)

    def judge_gradients(self, case: Case, reply: Reply, trial: Trial) -> None:
        operator = case.call.operator
        if reply.kind == "no_gradient":
            self._lacks(GRADIENTS, f"forward only; {reply.detail}", trial)
        elif reply.kind == "declined":
            trial.not_exercised.append(f"{GRADIENTS}: declined ({reply.detail or 'no reason given'})")
        elif self._returned(reply, GRADIENTS, trial):
            self._check_keys(operator.name, reply.arrays, operator.spec.inputs)
            for name, expected in case.gradients.items():
                if name in reply.arrays:
                    self._judge(f"d{name}", expected, reply.arrays[name], case, reply, trial)
                else:
                    trial.not_exercised.append(f"d{name}: {operator.name}_backward leaves it out")

    def _check_keys(self, operator: str, gradients: Mapping[str, Array], inputs: Mapping[str, object]) -> None:
        for key in gradients:
            if key not in inputs:
                problem = f"{operator}_backward returned the key {key!r}, which is not an input's name"
                raise ConvspecError(f"{self.name}: {problem}. {suggest(key, inputs)}")

    def _lacks(self, name: str, reason: str, trial: Trial, required: bool = False) -> None:
        if required:
            trial.failures.append(Failure("missing", name, f"{name}: {reason}"))
        elif self.description.requires_gradients:
            trial.failures.append(Failure("missing", name, f"{name}: {reason}, yet the backend sets GRADIENTS = True"))
        else:
            trial.not_exercised.append(f"{name}: {reason}")

    @staticmethod
    def _returned(reply: Reply, tensor: str | None, trial: Trial) -> bool:
        trial.seconds += reply.seconds
        call = "the backward call" if tensor else "the call"
        if reply.kind == "malformed":
            trial.failures.append(Failure("missing", tensor, reply.detail, output=reply.output))
        elif reply.kind in ("exception", "crash", "timeout"):
            trial.failures.append(Failure(reply.kind, tensor, f"{call} {reply.detail}", output=reply.output))
        elif reply.modified:
            places = [f"{'beside' if beside else 'to'} its input {name}" for name, beside in reply.modified.items()]
            message = f"{call} wrote {' and '.join(places)}"
            trial.failures.append(Failure("modified_input", tensor, message, output=reply.output))
        return reply.kind == "ok"

    @staticmethod
    def _judge(
        name: str, expected: Expected, observed: Array, case: Case, reply: Reply, trial: Trial, is_integer: bool = False
    ) -> None:
        dtype = np.dtype(np.int64) if is_integer else case.precision.storage
        verdict = judge(name, expected, observed, dtype, case.precision)
        trial.observed[name] = expected, observed
        if isinstance(verdict, Failure):
            trial.failures.append(replace(verdict, output=reply.output))
        else:
            trial.accuracy |= verdict
