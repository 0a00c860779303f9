"""A backend under test: what it accepts, and what becomes of one case on it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from math import prod
from typing import TypeVar

from convspec.backends.layouts import CONTIGUOUS, feasible_layout
from convspec.conformance.cases.case import GRAD, Case
from convspec.conformance.cases.domain import Domain, keywords_named
from convspec.conformance.cases.stored import StoredCase
from convspec.conformance.judging.comparison import Failure, is_weak
from convspec.conformance.judging.outcome import FORWARD_ONLY, GRADIENTS, Gap, Trial
from convspec.conformance.report.model import BackendInfo
from convspec.conformance.worker.protocol import Reply, Request, Usage
from convspec.conformance.worker.worker import Caller
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import Catalog, select
from convspec.spec.numerics.precision import Array

LEAVES_AUTODIFF = "although other cases have gradients"
# Autotuners and graph capture take over within a few calls.
REPEATS = 12

Setting = TypeVar("Setting")


class OutOfDomainError(ConvspecError):
    pass


def _by_operator(catalog: Catalog, setting: str, table: Mapping[str, Setting]) -> Iterator[tuple[str, Setting]]:
    try:
        yield from ((operator.name, value) for key, value in table.items() for operator in select(catalog, [key]))
    except ConvspecError as error:
        raise ConvspecError(f"{setting}: {error}") from None


class Subject:
    def __init__(self, worker: Caller, catalog: Catalog) -> None:
        self.name, self.worker = worker.backend, worker
        self.description = worker.start()
        self.domains: dict[str, Domain] = {}
        self.backward_keywords: dict[str, frozenset[str]] = {}
        self.low_precision: dict[str, frozenset[str]] = {}
        self.differentiated: set[tuple[str, str]] = set()
        """The operators and dtypes for which autodiff has given gradients. From then on it must."""
        self._has_declined = self._is_forward_only = False
        try:
            self._read_functions(catalog)
        except ConvspecError as error:
            raise ConvspecError(f"{self.name}: {error}") from None

    def _read_functions(self, catalog: Catalog) -> None:
        signatures = self.description.signatures
        supports = dict(_by_operator(catalog, "SUPPORTS", self.description.supports))
        for name, parts in _by_operator(catalog, "LOW_PRECISION", self.description.low_precision):
            self.low_precision[name] = parts | self.low_precision.get(name, frozenset())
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
            raise ConvspecError("it defines no function named after an operator. `convspec list` gives the names.")

    def info(self) -> BackendInfo:
        about = self.description
        return BackendInfo(
            name=self.name,
            arrays=about.arrays,
            versions=about.versions,
            digest=about.digest,
            operators=list(self.domains),
            dtypes=list(about.dtypes),
            emulated=about.is_emulated,
            left_out=list(about.left_out),
            notes=list(self._misspelt_parameters()),
        )

    def _misspelt_parameters(self) -> Iterator[str]:
        """They have defaults, so the function still runs, and the report lists the keyword as not exercised."""
        for op, domain in self.domains.items():
            parameters = list(self.description.signatures[op].parameters)[len(domain.operator.required_inputs) :]
            unnamed = [keyword for keyword in domain.operator.keywords if keyword not in domain.keywords]
            for name in (name for name in parameters if name not in domain.keywords):
                for close in get_close_matches(name.lower(), unnamed, n=1, cutoff=0.85):
                    yield f"Should {name} be named {close}?"

    def as_declared(self, case: Case) -> Case:
        """The case with the bounds that this backend's LOW_PRECISION asks for."""
        precision = case.precision.lowered(case.precision.low | self.low_precision.get(case.call.operator.name, set()))
        return case if precision == case.precision else replace(case, precision=precision)

    def request(self, case: Case, wanted: tuple[str, ...] = (), usage: Usage | None = None) -> Request:
        """The forward call, or the one that gives the gradients of the inputs named."""
        operator = case.call.operator
        keywords, tensors = self.domains[operator.name].keywords, case.inputs
        if wanted:
            keywords = self.backward_keywords.get(operator.name, keywords)
            tensors[GRAD] = case.grad
        layouts = case.wished_layouts if self.description.has_layouts else {}
        outputs = tuple(operator.spec.outputs)
        return Request(
            operator.name,
            case.precision.name,
            {
                name: (values, feasible_layout(values, layouts.get(name, CONTIGUOUS)))
                for name, values in tensors.items()
            },
            operator.required_inputs,
            {name: case.call.values.get(name) for name in operator.keywords if name in keywords},
            outputs,
            wanted,
            case.call.variables,
            {name: case.margin(name) for name in tensors},
            tuple(prod(case.call.shapes[name]) for name in wanted or outputs) if case.is_judged else (),
            case.has_zeroed_heap,
            usage,
            tuple(name for name in tensors if name not in operator.family.draws),
        )

    def restore(self, stored: StoredCase) -> Case:
        """Raises OutOfDomainError if this backend does not take it."""
        if stored.op not in self.domains or stored.dtype not in self.description.dtypes:
            raise OutOfDomainError(f"it has no {stored.op} in {stored.dtype}")
        case = stored.restore(self.domains[stored.op].operator)
        if case.demand != "refuse" and not self.domains[stored.op].admits(case.call):
            raise OutOfDomainError("the case is outside SUPPORTS, or needs a keyword that the function does not name")
        return self.as_declared(case)

    def restore_calls(self, calls: Iterable[StoredCase]) -> list[Request]:
        """Those that this backend takes. They are not judged, so their tensors are sent as they are."""
        requests = []
        for stored in calls:
            with suppress(OutOfDomainError):
                case = replace(self.restore(stored.model_copy(update={"demand": "refuse"})), demand="survive")
                requests.append(self.request(case, case.trained if GRAD in stored.tensors else ()))
        return requests

    def repeat(self, calls: Iterable[Request]) -> None:
        """Makes the calls in a fresh process."""
        self.worker.stop()
        for request in calls:
            self.worker.call(request)

    def may_have_gradients(self, operator: str) -> bool:
        return operator in self.backward_keywords or self.description.arrays not in ("numpy", "cupy")

    def run(self, case: Case, timeout: float | None = None, with_gradients: bool = True) -> Trial:
        if not case.is_judged:
            return self._run_unjudged(case, timeout)
        case, trial, early = self.as_declared(case), Trial(), None
        wanted = case.differentiable if with_gradients else ()
        if wanted and case.backward_first and case.call.operator.name in self.backward_keywords:
            early = self._call(case, wanted, timeout)
        # The spec is evaluated while the backend works, unless that has just been in vain.
        request, reply = self._call(case, (), timeout, lambda: self._has_declined or case.outputs)
        self._has_declined = reply.kind == "declined"
        if reply.kind == "declined":
            return Trial(declined=reply.detail, seconds=reply.seconds)
        self.judge(case, request, reply, trial)
        # Wrong values do not keep the gradients from being judged, or a known failure would hide theirs.
        if wanted and reply.kind == "ok" and all(failure.kind != "shape" for failure in trial.failures):
            self._run_backward(case, timeout, trial, early)
        for request in self._further_requests(case, trial):
            if not (trial.failures or trial.limit):
                self.judge(case, request, self.worker.call(request, timeout), trial)
        return trial

    def _further_requests(self, case: Case, trial: Trial) -> list[Request]:
        is_torch, operator = self.description.arrays.startswith("torch"), case.call.operator
        has_gradients = bool(trial.observed.keys() - operator.spec.outputs.keys())
        if case.usage == "repeated":
            return [self.request(case, (), case.usage)] * REPEATS
        if case.usage == "inference" and is_torch:
            return [self.request(case, (), case.usage)]
        if case.usage == "twice" and is_torch and has_gradients and operator.name not in self.backward_keywords:
            return [self.request(case, case.differentiable, case.usage)]
        return []

    def _call(
        self, case: Case, wanted: tuple[str, ...], timeout: float | None, meanwhile: Callable[[], object] = object
    ) -> tuple[Request, Reply]:
        request = self.request(case, wanted)
        return request, self.worker.call(request, timeout, meanwhile)

    def _run_backward(
        self, case: Case, timeout: float | None, trial: Trial, early: tuple[Request, Reply] | None
    ) -> None:
        operator = case.call.operator.name
        if not self.may_have_gradients(operator):
            gap = Gap(GRADIENTS, f"{FORWARD_ONLY}; there is no {operator}_backward")
            self._lacks(gap, case, self.request(case, case.differentiable), Reply("no_gradient"), trial)
            return
        request, reply = early or self._call(
            case, case.differentiable, timeout, lambda: self._is_forward_only or case.gradients
        )
        self._is_forward_only = reply.kind != "ok"
        self.judge(case, request, reply, trial)
        if reply.kind == "ok" and operator not in self.backward_keywords:
            self.differentiated.add((operator, case.precision.name))
            if case.trained != case.differentiable and not any(failure.wanted for failure in trial.failures):
                self.judge(case, *self._call(case, case.trained, timeout), trial)

    def judge(self, case: Case, request: Request, reply: Reply, trial: Trial) -> None:
        """Adds all that one reply shows to the trial."""
        trial.take(case, request, reply)
        for name, output in case.call.operator.spec.outputs.items() if reply.outputs is not None else ():
            if reply.outputs and name in reply.outputs:
                trial.compare(name, reply.outputs[name], case, request, reply)
            elif not output.optional:
                trial.fail(Failure("missing", name, f"{name}: it is not returned"), case, request, reply)
            elif not request.wanted:
                self._lacks(Gap(name, "it is not returned"), case, request, reply, trial)
        if request.wanted:
            self._judge_gradients(case, request, reply, trial)

    def _judge_gradients(self, case: Case, request: Request, reply: Reply, trial: Trial) -> None:
        operator = case.call.operator
        if reply.kind == "no_gradient":
            self._judge_lack_of_autodiff(case, request, reply, trial)
        elif reply.kind == "declined":
            self._lacks(Gap(GRADIENTS, f"declined ({reply.detail or 'no reason given'})"), case, request, reply, trial)
        elif reply.kind == "ok":
            self._check_keys(operator.name, reply.gradients, operator.spec.inputs)
            for name in request.wanted:
                if name in reply.gradients:
                    trial.compare(f"d{name}", reply.gradients[name], case, request, reply)
                else:
                    self._lacks(Gap(f"d{name}", f"{operator.name}_backward leaves it out"), case, request, reply, trial)

    def _judge_lack_of_autodiff(self, case: Case, request: Request, reply: Reply, trial: Trial) -> None:
        has_others = (request.operator, request.dtype) in self.differentiated
        is_due = has_others or self.description.requires_gradients
        # Where every gradient is zero, as with no boxes at all, the output need not be connected to anything.
        if is_due and all(is_weak(case.gradients[name]) for name in request.wanted):
            return
        if has_others:
            message = f"{GRADIENTS}: {reply.detail}, {LEAVES_AUTODIFF}"
            trial.fail(Failure("missing", GRADIENTS, message), case, request, reply)
        else:
            self._lacks(Gap(GRADIENTS, f"{FORWARD_ONLY}; {reply.detail}"), case, request, reply, trial)

    def _check_keys(self, operator: str, gradients: Mapping[str, Array], inputs: Mapping[str, object]) -> None:
        for key in gradients:
            if key not in inputs:
                problem = f"{operator}_backward returned the key {key!r}, which is not an input's name"
                raise ConvspecError(f"{self.name}: {problem}. {suggest(key, inputs)}")

    def _lacks(self, gap: Gap, case: Case, request: Request, reply: Reply, trial: Trial) -> None:
        if not self.description.requires_gradients:
            trial.gaps += [gap] * (gap not in trial.gaps)
        else:
            failure = Failure("missing", gap.name, f"{gap}, yet the backend sets GRADIENTS = True")
            trial.fail(failure, case, request, reply)

    def run_blind(self, case: Case, timeout: float | None, with_gradients: bool = True) -> Trial:
        """Makes the case's calls without evaluating the spec, and so without judging any value."""
        case, trial = replace(case, demand="survive") if case.is_judged else case, Trial()
        request, reply = self._call(case, (), timeout)
        if reply.kind == "declined":
            return Trial(declined=reply.detail)
        trial.take(case, request, reply)
        if reply.kind == "ok" and case.demand == "refuse":
            trial.failures = [Failure("accepted", None, "the call returned, but should raise", output=reply.output)]
        elif (
            reply.kind == "ok" and with_gradients and case.differentiable and self.may_have_gradients(request.operator)
        ):
            trial.take(case, *self._call(case, case.differentiable, timeout))
        return trial

    def _run_unjudged(self, case: Case, timeout: float | None) -> Trial:
        """Raising is always right here, unless it leaves the process unusable."""
        trial = self.run_blind(case, timeout)
        trial.failures = [
            replace(failure, message=f"{case.about}, and {failure.message}")
            for failure in trial.failures
            if failure.kind != "exception" or failure.ends_worker
        ]
        return trial
