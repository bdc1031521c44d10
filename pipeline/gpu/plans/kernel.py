"""Compile a standalone CUDA kernel, check it against a PyTorch expression, and time its launch."""

import argparse
import ast
import keyword
import math
import re
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError, UsageError
from pipeline.gpu.jobs import Job, Json, KernelFile, NoDeviceError
from pipeline.gpu.plans.values import add_tolerance, dimensions, positive_integer

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ATTRIBUTE = re.compile(r"__(?:launch_bounds|cluster_dims|maxnreg)__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"__global__\s+(?:\w+\s+)*?(\w+)\s*\(([^)]*)\)")
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "signed", "std"}
_C_TYPES = {
    "fp16": ["half", "__half"],
    "bf16": ["nv_bfloat16", "__nv_bfloat16"],
    "fp32": ["float"],
    "fp64": ["double"],
    "int8": ["char", "int8_t"],
    "uint8": ["unsigned char", "uint8_t"],
    "int16": ["short", "int16_t"],
    "int32": ["int", "int32_t", "unsigned", "unsigned int", "uint32_t"],
    "int64": ["long long", "unsigned long long", "long", "unsigned long", "int64_t", "uint64_t", "size_t"],
}
_DTYPE_OF = {c_type: dtype for dtype, c_types in _C_TYPES.items() for c_type in c_types}
_DTYPES = tuple(_C_TYPES)

_FILLS = ("normal", "uniform", "zeros", "ones")
_SCALAR_BITS = {"int8": 8, "int16": 16, "int32": 32, "int64": 64}
_LONGEST_NAME = 200
_FORMS = "NAME:in|out|inout:DTYPE:SHAPE[:FILL] or NAME:scalar:DTYPE:VALUE"

_PRESET_SIZES = {"elementwise": 2**24, "reduction": 2**24, "matmul": 2048}
_FLOAT_SCALAR = 2.0
_WIDEST_ELEMENT_BYTES = 8


@dataclass(frozen=True)
class KernelParameter:
    name: str
    dtype: str | None
    is_pointer: bool
    is_const: bool


def _read_signature(source: KernelFile, entry: str | None) -> tuple[str, list[KernelParameter]]:
    """Parse the kernel's name and parameters from its source, since NVRTC does not report them.

    `entry` may have a namespace and template arguments, such as `ops::scale<float>`.
    """
    kernels = dict(_KERNEL.findall(_ATTRIBUTE.sub(" ", _COMMENT.sub(" ", source.text))))
    if not kernels:
        raise InputError(f"{source.path}: holds no __global__ function. Name a file with a CUDA kernel.")
    entry = entry or (next(iter(kernels)) if len(kernels) == 1 else "")
    name = entry.partition("<")[0].rpartition("::")[2]
    if name not in kernels:
        raise UsageError(f"{source.path}: choose one of its kernels with --entry: {', '.join(kernels)}.")
    declarations = [text for text in kernels[name].split(",") if text.strip() not in ("", "void")]
    return entry, [_parameter(text) for text in declarations]


def _parameter(declaration: str) -> KernelParameter:
    declaration = declaration.partition("=")[0]
    words = re.findall(r"\w+", declaration.partition("[")[0])
    *c_type, name = [word for word in words if word not in _QUALIFIERS] or [""]
    return KernelParameter(
        name=name,
        dtype=_DTYPE_OF.get(" ".join(c_type)),
        is_pointer="*" in declaration or "[" in declaration,
        is_const="const" in re.findall(r"\w+", declaration.partition("*")[0]),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FILE.cu", help="kernels that take the same arguments")
    add("--entry", metavar="NAME", help="the kernel, if the file has several or it is a template")
    how = parser.add_mutually_exclusive_group(required=True).add_argument
    how(
        "--preset",
        choices=_PRESET_SIZES,
        help="make the arguments and the launch from the kernel's signature",
    )
    how("--arg", type=_argument, action="append", metavar="SPEC", help=f"one argument, in order: {_FORMS}")
    add("--size", type=positive_integer, metavar="N", help="a preset's elements, or its matrices' side")
    add("--grid", type=_extent, metavar="X[,Y[,Z]]", help="blocks")
    add("--block", type=_extent, metavar="X[,Y[,Z]]", help="threads in a block")
    add("--shared-bytes", type=positive_integer, metavar="N", help="dynamic shared memory")
    add("--nvrtc-option", action="append", default=[], metavar="OPTION", help="as --nvrtc-option=-DTILE=32")
    add("--reference", metavar="EXPRESSION", help="PyTorch on the arguments' names, as 'torch.relu(x)'")
    add("--name", help="the problem that the kernels solve (default: the reference, else the kernel)")
    add_tolerance(parser)


def plan(arguments: argparse.Namespace, environment: Json) -> list[Job]:
    jobs: dict[str, Job] = {}
    for path in arguments.paths:
        for job in _jobs(KernelFile.read(path), arguments):
            if jobs.setdefault(job.id, job).subject != job.subject:
                raise UsageError(
                    f"{path}: clashes with another file in its name or arguments. Measure it separately."
                )
    if environment["device"] != "cuda":
        raise UsageError("A CUDA kernel cannot run on the CPU. Leave out --device cpu.")
    if "cupy" not in environment:
        raise NoDeviceError("Compiling a kernel needs CuPy. Install cupy-cuda12x or cupy-cuda13x.")
    return list(jobs.values())


def _jobs(source: KernelFile, arguments: argparse.Namespace) -> list[Job]:
    entry, parameters = _read_signature(source, arguments.entry)
    try:
        launch, operation = _launch(arguments, parameters)
    except UsageError as error:
        raise UsageError(f"{source.path}: {error}") from None
    if arguments.shared_bytes:
        launch["shared_bytes"] = arguments.shared_bytes
    operation["name"] = arguments.name or arguments.reference or entry
    if len(operation["name"]) > _LONGEST_NAME:
        raise UsageError(f"Give the problem a --name of at most {_LONGEST_NAME} characters.")
    largest: list[int] = max(
        (each.get("shape", []) for each in operation["arguments"]), key=math.prod, default=[]
    )
    prefix = f"{operation['name']}/{'x'.join(map(str, largest)) or 'scalars'}"
    kernel = source.describe() | {"entry": entry, "options": arguments.nvrtc_option, **launch}
    subject: Json = {"operation": operation, "kernel": kernel}
    baselines = []
    if arguments.reference:
        operation["reference"] = arguments.reference
        baselines = [Job(f"{prefix}/eager", "kernel", {"operation": operation, "mode": "eager"})]
        subject["baseline"] = baselines[0].id
        if arguments.tolerance:
            subject["tolerance"] = arguments.tolerance
    name = f"{prefix}/{source.path.name}:{entry}"
    return [*baselines, Job(name, "kernel", subject, {"kernel": source}, isolated=True)]


def _launch(arguments: argparse.Namespace, parameters: list[KernelParameter]) -> tuple[Json, Json]:
    """The launch sizes and the operation (the arguments), from a preset or from `--arg`."""
    operation: Json
    if preset := arguments.preset:
        size = arguments.size or _PRESET_SIZES[preset]
        launch = _preset_launch(preset, size, arguments.grid, arguments.block)
        made = _preset_arguments(preset, size, math.prod(launch["grid"]), parameters)
        operation = {"arguments": made}
        if preset != "elementwise":
            operation["kind"] = preset
    elif arguments.grid and arguments.block:
        _require_matching_signature(arguments.arg, parameters)
        launch = {"grid": arguments.grid, "block": arguments.block, "shared_bytes": 0}
        operation = {"arguments": arguments.arg}
    else:
        raise UsageError("Declared arguments need --grid and --block.")
    for argument in operation["arguments"]:
        bits = _SCALAR_BITS.get(argument["dtype"])
        if bits and not -(2 ** (bits - 1)) <= argument.get("value", 0) < 2 ** (bits - 1):
            raise UsageError(f"{argument['value']} does not fit {argument['name']}, an {argument['dtype']}.")
    if arguments.reference:
        _require_checkable(arguments.reference, operation["arguments"])
    return launch, operation


def _require_matching_signature(declared: list[Json], parameters: list[KernelParameter]) -> None:
    """CUDA does not check arguments, so a wrong one would be timed as if it were right."""
    if len(declared) != len(parameters) or len({each["name"] for each in declared}) != len(declared):
        names = ", ".join(parameter.name for parameter in parameters)
        raise UsageError(f"The kernel takes ({names}). Give one --arg for each, in that order.")
    for argument, parameter in zip(declared, parameters, strict=True):
        is_tensor = argument["role"] != "scalar"
        if parameter.dtype and (parameter.dtype, parameter.is_pointer) != (argument["dtype"], is_tensor):
            kind = "tensor" if parameter.is_pointer else "scalar"
            raise UsageError(f"{parameter.name} is a {kind} of {parameter.dtype}. Declare it as one.")


def _require_checkable(reference: str, declared: list[Json]) -> None:
    if not any(argument["role"] in ("out", "inout") for argument in declared):
        raise UsageError("--reference needs an output to check. Declare one as out or inout.")
    try:
        ast.parse(reference, mode="eval")
    except SyntaxError as error:
        reserved = [each["name"] for each in declared if keyword.iskeyword(each["name"])]
        hint = f" Write the argument {reserved[0]} as {reserved[0]}_." if reserved else ""
        raise UsageError(f"--reference is not a Python expression: {error.msg}.{hint}") from None


def _extent(text: str) -> list[int]:
    sizes = dimensions(text)
    if len(sizes) > 3:
        raise argparse.ArgumentTypeError(f"{text!r} has more than three dimensions")
    return sizes


def _argument(text: str) -> Json:
    match text.split(":"):
        case [name, _, dtype, *_] if not name.isidentifier() or dtype not in _DTYPES:
            problem = f"needs a name and one of the dtypes {', '.join(_DTYPES)}"
        case [name, "scalar", dtype, value] if dtype != "bf16":
            try:
                number = int(value) if "int" in dtype else float(value)
            except ValueError:
                number = math.nan
            if math.isfinite(number):
                return {"name": name, "dtype": dtype, "role": "scalar", "value": number}
            problem = f"has a value that is not a valid {dtype}"
        case [name, "in" | "out" | "inout" as role, dtype, shape, *rest] if len(rest) < 2:
            fill = rest[0] if rest else "zeros" if role == "out" else "normal"
            if fill in _FILLS:
                return {"name": name, "dtype": dtype, "role": role, "shape": dimensions(shape), "fill": fill}
            problem = f"needs one of the fills {', '.join(_FILLS)}"
        case _:
            problem = f"is not {_FORMS}"
    raise argparse.ArgumentTypeError(f"{text!r} {problem}")


def _preset_launch(preset: str, size: int, grid: list[int] | None, block: list[int] | None) -> Json:
    """Launch sizes with one thread per element, unless `grid` is given."""
    block = block or ([16, 16] if preset == "matmul" else [256])
    covered = [*block, 1][:2] if preset == "matmul" else [math.prod(block)]
    return {
        "grid": grid or [math.ceil(size / threads) for threads in covered],
        "block": block,
        "shared_bytes": math.prod(block) * _WIDEST_ELEMENT_BYTES if preset == "reduction" else 0,
    }


def _preset_arguments(preset: str, size: int, blocks: int, parameters: list[KernelParameter]) -> list[Json]:
    """Arguments from the signature: the last non-const pointer is the output, and integers are `size`."""
    writable = [parameter for parameter in parameters if parameter.is_pointer and not parameter.is_const]
    if not writable:
        raise UsageError("The kernel has no pointer to write to. Declare its arguments with --arg.")
    in_place = sum(parameter.is_pointer for parameter in parameters) == 1
    shape = [size, size] if preset == "matmul" else [size]
    # A sum of signed values is near zero, where a relative tolerance is meaningless.
    fill = "uniform" if preset == "reduction" else "normal"
    arguments = []
    for parameter in parameters:
        if parameter.dtype is None:
            raise UsageError(
                f"No preset knows the type of {parameter.name}. Declare the arguments with --arg."
            )
        argument: Json = {"name": parameter.name, "dtype": parameter.dtype}
        if not parameter.is_pointer:
            argument |= {"role": "scalar", "value": size if "int" in parameter.dtype else _FLOAT_SCALAR}
        elif in_place or parameter is not writable[-1]:
            argument |= {"role": "inout" if in_place else "in", "shape": shape, "fill": fill}
        else:
            argument |= {
                "role": "out",
                "shape": [blocks] if preset == "reduction" else shape,
                "fill": "zeros",
            }
        arguments.append(argument)
    return arguments
