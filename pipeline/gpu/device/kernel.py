"""Compiles and launches a standalone CUDA kernel, or evaluates the expression that it is checked against."""

import keyword
import secrets
from collections.abc import Callable
from typing import Any

import torch

from pipeline.gpu.device.comparison import Comparison, leaves
from pipeline.gpu.device.tensors import DTYPES, synthetic
from pipeline.gpu.device.timing import Timed, Timer
from pipeline.gpu.failures import RunFailed, failing_as
from pipeline.gpu.jobs import Job, Json

_TRIALS = 3
_STATIC_SHARED_BYTES = 48 * 2**10


class Operands:
    """The values of a kernel's arguments."""

    def __init__(self, operation: Json, device: torch.device) -> None:
        torch.manual_seed(secrets.randbits(32))
        self._operation = operation
        self._roles = {each["name"]: each["role"] for each in operation["arguments"]}
        self.values = {
            each["name"]: synthetic(each["shape"], each["dtype"], device, each["fill"])
            if "shape" in each
            else each["value"]
            for each in operation["arguments"]
        }
        self._initial = {name: self.values[name].clone() for name in self._named("out", "inout")}

    def reset(self) -> None:
        """Undo a launch, so that a kernel which accumulates does the same work each time."""
        for name, initial in self._initial.items():
            self.values[name].copy_(initial)

    def reference(self) -> Callable[[], Any]:
        code = compile(self._operation["reference"], "--reference", "eval")
        names = {name + "_" * keyword.iskeyword(name): value for name, value in self.values.items()}
        scope = {"torch": torch, "F": torch.nn.functional, **names}
        return lambda: eval(code, scope)

    def outputs(self) -> list[torch.Tensor]:
        """The tensors that the kernel wrote, ready to compare with the reference."""
        outputs = [self.values[name] for name in self._initial]
        if self._operation.get("kind") == "reduction":
            # The sum is the same whether the blocks add to the first element or each write their own.
            return [output.sum(dtype=output.dtype) for output in outputs]
        return outputs

    def work(self) -> Json:
        """The least number of bytes that the kernel must move, and for a matmul its operations."""
        moved = self._named("in", "inout") + self._named("out", "inout")
        work = {"bytes": sum(self.values[name].nbytes for name in moved)}
        if self._operation.get("kind") == "matmul":
            work["operations"] = 2 * len(self.values[moved[0]]) ** 3
        return work

    def _named(self, *roles: str) -> list[str]:
        return [name for name, role in self._roles.items() if role in roles]


def measure(job: Job, timer: Timer) -> list[Json]:
    operation = job.subject["operation"]
    evidence: Json = {}
    if "kernel" in job.subject:
        bind = compile_kernel(job, timer.device)
        if "reference" in operation:
            evidence["check"] = _check(job, bind, timer)
        operands = Operands(operation, timer.device)
        timed = Timed(bind(operands), before=operands.reset)
        timer.time(timed)
    else:
        operands = Operands(operation, timer.device)
        timed = Timed(operands.reference(), before=operands.reset)
        with failing_as("invalid_reference"):
            timer.time(timed)
    return [timed.outcome() | operands.work() | evidence]


def compile_kernel(job: Job, device: torch.device) -> Callable[[Operands], Callable[[], None]]:
    """Compile the job's kernel. Returns `bind`, where `bind(operands)()` launches it."""
    import cupy

    kernel, source = job.subject["kernel"], job.sources["kernel"]
    cupy.cuda.Device(device.index).use()
    with failing_as("compile_error"):
        # The directive puts the file's own name in the compiler's messages.
        code = f'#line 1 "{source.path.name}"\n' + source.text.removeprefix("\ufeff")
        module = cupy.RawModule(
            code=code, options=tuple(kernel["options"]), name_expressions=[kernel["entry"]]
        )
        function = module.get_function(kernel["entry"])
    grid, block, shared = tuple(kernel["grid"]), tuple(kernel["block"]), kernel["shared_bytes"]
    if shared > _STATIC_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = shared

    def bind(operands: Operands) -> Callable[[], None]:
        packed = tuple(
            _by_value(operands.values[each["name"]], each["dtype"])
            for each in job.subject["operation"]["arguments"]
        )
        # CuPy's default stream is PyTorch's.
        return lambda: function(grid, block, packed, shared_mem=shared)

    return bind


def _by_value(value: Any, dtype: str) -> Any:
    """A number or a tensor's address as a NumPy scalar, which CuPy passes at its exact width."""
    if isinstance(value, torch.Tensor):
        value, dtype = value.data_ptr(), "int64"
    return torch.tensor(value, dtype=DTYPES[dtype]).numpy()[()]


def _check(job: Job, bind: Callable[[Operands], Callable[[], None]], timer: Timer) -> Json:
    errors = Comparison(job.subject.get("tolerance"))
    for _ in range(_TRIALS):
        operands = Operands(job.subject["operation"], timer.device)
        with failing_as("invalid_reference"):
            expected = [torch.as_tensor(value).clone() for value in leaves(operands.reference()())]
        operands.reset()
        bind(operands)()
        timer.synchronize()
        outputs = operands.outputs()
        if len(expected) != len(outputs):
            message = f"The kernel has {len(outputs)} outputs, and the reference gives {len(expected)}."
            raise RunFailed("invalid_reference", message)
        errors.require_match(outputs, [_like(*pair) for pair in zip(expected, outputs, strict=True)])
    return errors.check()


def _like(expected: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """Convert the reference's value to the output's declared shape and dtype."""
    if expected.numel() == output.numel():
        expected = expected.reshape(output.shape)
    return expected.to(output)
