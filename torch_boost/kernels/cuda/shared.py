"""An array of int64 in a program's shared memory, in which a histogram fills three to six times as fast as in global.

Triton has no such array, so this is PTX. The hardware adds only 32 bits at a time. All the low halves therefore come
first, which spreads them over every bank, and then all the high halves. A block that adds must have at least one
element for each thread, since threads that share an element would each add it.
"""

import triton
import triton.language as tl

from torch_boost.kernels.cuda.launch import COMPILERS_BYTES

_START = tl.constexpr(f"mov.u32 $0, global_smem + {COMPILERS_BYTES};")

_LOAD = tl.constexpr("""{
    .reg .b32 low, high;
    ld.shared.b32 low, [$1];
    ld.shared.b32 high, [$2];
    mov.b64 $0, {low, high};
}""")

_STORE = tl.constexpr("""{
    .reg .pred is_wanted;
    .reg .b32 low, high;
    setp.ne.b32 is_wanted, $4, 0;
    mov.b64 {low, high}, $3;
    @is_wanted st.shared.b32 [$1], low;
    @is_wanted st.shared.b32 [$2], high;
    mov.b32 $0, 0;
}""")

# The assembler would branch around each predicated atomic, so one branch skips all four.
_ADD_TWO = tl.constexpr("""{
    .reg .pred is_masked;
    .reg .b32 low<2>, high<2>, before<2>;
    setp.eq.b32 is_masked, $7, 0;
    @is_masked bra done;
    mov.b64 {low0, high0}, $3;
    mov.b64 {low1, high1}, $6;
    atom.shared.add.u32 before0, [$1], low0;
    atom.shared.add.u32 before1, [$4], low1;
    add.cc.u32 low0, low0, before0;
    addc.u32 high0, high0, 0;
    add.cc.u32 low1, low1, before1;
    addc.u32 high1, high1, 0;
    red.shared.add.u32 [$2], high0;
    red.shared.add.u32 [$5], high1;
done:
    mov.b32 $0, 0;
}""")


@triton.jit
def allocate(SIZE: tl.constexpr) -> tl.tuple:
    """Return the array of a kernel that is launched with `SIZE` `shared_words`. It is not cleared."""
    low_halves = tl.inline_asm_elementwise(_START, "=r", [], tl.int32, is_pure=False, pack=1)
    return low_halves, low_halves + 4 * SIZE


@triton.jit
def _addresses(array: tl.tuple, index: tl.tensor) -> tl.tuple:
    offset = tl.cast(index, tl.int32) << 2
    return array[0] + offset, array[1] + offset


@triton.jit
def load(array: tl.tuple, index: tl.tensor) -> tl.tensor:
    low, high = _addresses(array, index)
    return tl.inline_asm_elementwise(_LOAD, "=l,r,r", [low, high], tl.int64, is_pure=False, pack=1)


@triton.jit
def store(array: tl.tuple, index: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    low, high = _addresses(array, index)
    operands = [low, high, tl.cast(value, tl.int64), tl.cast(mask, tl.int32)]
    tl.inline_asm_elementwise(_STORE, "=r,r,r,l,r", operands, tl.int32, is_pure=False, pack=1)


@triton.jit
def add_two(array: tl.tuple, indices: tl.tuple, amounts: tl.tuple, mask: tl.tensor) -> None:
    """Add two int64 amounts to two elements atomically. An element is whole only after a barrier."""
    first = _addresses(array, indices[0])
    second = _addresses(array, indices[1])
    operands = [first[0], first[1], amounts[0], second[0], second[1], amounts[1], mask.to(tl.int32)]
    tl.inline_asm_elementwise(_ADD_TWO, "=r,r,r,l,r,r,l,r", operands, tl.int32, is_pure=False, pack=1)
