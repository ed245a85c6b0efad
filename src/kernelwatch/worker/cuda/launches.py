"""Finds out which kernels a graph launches, and with which resources."""

from typing import Any

import torch
from cuda.bindings import driver

from kernelwatch.model.record import Launch
from kernelwatch.worker.cuda.symbols import demangled

_Node = driver.CUgraphNodeType
_Attribute = driver.CUfunction_attribute
_TRANSFERS = {_Node.CU_GRAPH_NODE_TYPE_MEMCPY: "memcpy", _Node.CU_GRAPH_NODE_TYPE_MEMSET: "memset"}


def launches_in(graph: torch.cuda.CUDAGraph) -> tuple[Launch, ...]:
    found = []
    for kind, node in _nodes(graph):
        if kind == _Node.CU_GRAPH_NODE_TYPE_KERNEL:
            found.append(_kernel(checked(driver.cuGraphKernelNodeGetParams(node))))
        elif kind in _TRANSFERS:
            found.append(Launch(_TRANSFERS[kind]))
    return tuple(found)


def has_l2_window(graph: torch.cuda.CUDAGraph) -> bool:
    """Says whether a kernel asks for some memory to persist in L2."""
    window = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
    kernels = (node for kind, node in _nodes(graph) if kind == _Node.CU_GRAPH_NODE_TYPE_KERNEL)
    values = (driver.cuGraphKernelNodeGetAttribute(node, window) for node in kernels)
    return any(not error and value.accessPolicyWindow.num_bytes for error, value in values)


def _nodes(graph: torch.cuda.CUDAGraph) -> list[tuple[Any, Any]]:
    handle = driver.CUgraph(graph.raw_cuda_graph())
    count = checked(driver.cuGraphGetNodes(handle, 0))
    nodes = driver.cuGraphGetNodes(handle, count)[1] if count else ()
    return [(checked(driver.cuGraphNodeGetType(node)), node) for node in nodes]


def _kernel(node: Any) -> Launch:
    function = node.func if int(node.func) else checked(driver.cuKernelGetFunction(node.kern))

    def attribute(which: Any) -> int:
        return int(checked(driver.cuFuncGetAttribute(which, function)))

    return Launch(
        name=demangled(checked(driver.cuFuncGetName(function)).decode()),
        grid=(node.gridDimX, node.gridDimY, node.gridDimZ),
        block=(node.blockDimX, node.blockDimY, node.blockDimZ),
        registers=attribute(_Attribute.CU_FUNC_ATTRIBUTE_NUM_REGS),
        spill_bytes=attribute(_Attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
        shared_bytes=attribute(_Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        + node.sharedMemBytes,
    )


def checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise RuntimeError(f"CUDA error while inspecting a graph: {returned[0].name}")
    return returned[-1]
