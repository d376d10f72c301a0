"""What one pass of a compiled GPU program's main loop launches. These are counts, not times."""

import math
import re
from typing import Any, NamedTuple

import jax
from jaxlib import _hlo, _jax  # type: ignore[attr-defined]

_FREE = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "after-all",
    "opt-barrier",
}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*)$", re.MULTILINE)
_NAME = re.compile(r"%([\w.-]+)")
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


class Census(NamedTuple):
    """A loop of unknown length counts as one pass, and a conditional as its costliest branch."""

    launches: int = 0  # kernels, library calls and copies
    chain: int = 0  # the most launches that must follow one another
    host_waits: int = 0  # conditionals and loops of unknown length
    flops: float = 0  # by the compiler's own reckoning, as are the bytes
    bytes: float = 0


class _Instruction(NamedTuple):
    name: str
    type: str
    operation: str
    rest: str  # its operands and attributes


def census(compiled: Any, block: int = 1) -> Census:
    """Of the outermost loop whose pass launches the most, or of the `block` of iterations in it."""
    return of_text(compiled.as_text(), block)


def of_text(hlo: str, block: int = 1) -> Census:
    module = _Module(hlo)
    body = max(module.bodies(module.entry) or [module.entry], key=module.count)
    return max(map(module.count, module.bodies(body))) if block > 1 else module.count(body)


class _Module:
    def __init__(self, hlo: str) -> None:
        found = list(_COMPUTATION.finditer(hlo))
        self.entry = next(each[2] for each in found if each[1])
        self.texts = {each[2]: each[0].removeprefix("ENTRY ") for each in found}
        self.instructions = {
            each[2]: [_Instruction(*parts) for parts in _INSTRUCTION.findall(each[3])]
            for each in found
        }

    def bodies(self, computation: str) -> list[str]:
        loops = (each for each in self.instructions[computation] if each.operation == "while")
        return [_callee("body", each) for each in loops]

    def count(self, computation: str) -> Census:
        launches, waits, (flops, moved) = 0, 0, self._work(computation)
        chains: dict[str, int] = {}  # up to each instruction
        for each in self.instructions[computation]:
            own, passes = self._count_one(each), 1
            if each.operation == "while":
                known = _TRIPS.search(each.rest)
                passes, waits = int(known[1]) if known else 1, waits + (not known)
                once = self._work(_callee("body", each))  # which the compiler has counted
                flops, moved = (
                    flops + passes * own.flops - once[0],
                    moved + passes * own.bytes - once[1],
                )
            launches, waits = launches + passes * own.launches, waits + passes * own.host_waits
            before = (chains.get(name, 0) for name in _NAME.findall(each.rest))
            chains[each.name] = max(before, default=0) + passes * own.chain
        return Census(launches, max(chains.values(), default=0), waits, flops, moved)

    def _count_one(self, instruction: _Instruction) -> Census:
        operation = instruction.operation
        if operation == "while":
            return self.count(_callee("body", instruction))
        if operation == "conditional":
            costliest = max(map(self.count, self._called(instruction.rest)))
            return costliest._replace(host_waits=costliest.host_waits + 1)
        if operation in ("call", "async-start"):
            return self.count(_callee("(?:to_apply|calls)", instruction))
        return Census() if operation in _FREE or operation.endswith("-done") else Census(1, 1)

    def _called(self, text: str) -> list[str]:
        return [name for name in _NAME.findall(text) if name in self.texts]

    def _work(self, computation: str) -> tuple[float, float]:
        """XLA counts a loop's body once, so each body is given to it as a program of its own."""
        needed = {computation}
        for name in reversed(self.texts):  # a computation stands after all that it calls
            needed.update(self._called(self.texts[name]) if name in needed else ())
        callees = (text for name, text in self.texts.items() if name in needed - {computation})
        hlo = "\n".join(["HloModule part", *callees, f"ENTRY {self.texts[computation]}"])
        module = _hlo.hlo_module_from_text(re.sub(r", metadata=\{.*?\}", "", hlo))
        cost = _jax.hlo_module_cost_analysis(jax.devices("cpu")[0].client, module)
        return cost.get("flops", 0), cost.get("bytes accessed", 0) - sum(map(self._unread, needed))

    def _unread(self, computation: str) -> int:
        """XLA takes a fused gather to read its whole table, which would be all of replay."""
        instructions, tables = self.instructions[computation], dict[str, int]()
        if "fused" not in computation and "wrapped" not in computation:
            return 0
        types = {each.name: each.type for each in instructions if each.operation == "parameter"}
        for each in instructions:
            if each.operation == "gather" and (table := _NAME.findall(each.rest)[0]) in types:
                tables[table] = tables.get(table, _bytes(types[table])) - _bytes(each.type)
        return sum(max(unread, 0) for unread in tables.values())


def _bytes(array_type: str) -> int:
    """Of a type such as f32[8,4]{1,0}."""
    element, _, shape = array_type.partition("]")[0].partition("[")
    bits = int(re.sub(r"\D", "", element) or 8)
    return bits // 8 * math.prod(int(size) for size in shape.split(",") if size)


def _callee(role: str, instruction: _Instruction) -> str:
    found = re.search(rf"\b{role}=%([\w.-]+)", instruction.rest)
    assert found
    return found[1]
