"""For a guest: prints wgpu's device, and the squares that it computes there."""

import array

import wgpu
from wgpu.utils.compute import compute_with_buffers

COUNT = 256
SHADER = """
@group(0) @binding(0) var<storage, read> numbers: array<i32>;
@group(0) @binding(1) var<storage, read_write> squares: array<i32>;

@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) at: vec3<u32>) {
    squares[at.x] = numbers[at.x] * numbers[at.x];
}
"""

numbers = array.array("i", range(COUNT))
results = compute_with_buffers({0: numbers}, {1: (COUNT, "i")}, SHADER, n=COUNT)
print(wgpu.utils.get_default_device().adapter.info["device"])
print(results[1].tolist())
