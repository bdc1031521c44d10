"""The workloads of a capture's kernels, sweep cells and GEMMs."""

from math import prod
from typing import Any

from pipeline.readers.parsing.family import family
from pipeline.records.observation import Tensor, Workload
from pipeline.records.resource import token

Json = dict[str, Any]


def input_tensors(described: list[Json]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(f"input_{number}", tuple(tensor["shape"]), tensor["dtype"])
        for number, tensor in enumerate(described, 1)
        if tensor["shape"]
    )


def of_kernel(operation: Json) -> Workload:
    arguments = operation["arguments"]
    tensors = [argument for argument in arguments if argument["role"] != "scalar"]
    largest = max(tensors, key=lambda tensor: prod(tensor["shape"]), default=None)
    return Workload(
        operation["name"],
        family=family(None, operation.get("kind") or token(operation["name"])),
        parameters={"shape": "x".join(map(str, largest["shape"]))} if largest else {},
        tensors=input_tensors([tensor for tensor in tensors if tensor["role"] != "out"]),
        scalars={token(each["name"]): each["value"] for each in arguments if each["role"] == "scalar"},
        precision=largest["dtype"] if largest else None,
    )


def of_cell(cell: Json) -> Workload:
    return Workload(
        cell["operation"],
        family="gemm" if cell["operation"] == "matmul" else "other",
        axes={"size": cell["size"]},
        parameters={"held_gib": f"{cell['held_bytes'] / 2**30:g}"},
        tensors=tuple(Tensor(name, ("size", "size"), cell["dtype"]) for name in "ab"),
        precision=cell["dtype"],
    )


def of_gemm(gemm: Json) -> Workload:
    return Workload(
        "gemm",
        family="gemm",
        axes={key: gemm[key] for key in ("rows", "inner", "columns")},
        parameters={"output": gemm["output"], "update": gemm["update"]}
        | ({} if gemm["split_k"] else {"split_k": "no"}),
        tensors=(
            Tensor("x", ("rows", "inner"), gemm["input"]),
            Tensor("w", ("columns", "inner"), gemm["input"]),
        ),
        precision=gemm["input"],
    )
