/* Makes a Venus command from a fuzzer's input, a byte for each value. A byte below 128 gives what
 * is usual for its field, so that most commands pass their checks, or miss by one value. */
#pragma once

#include "devices/gpu/context.h"
#include "tests/fuzz/support/input.h"

/* Its handles are the context's objects. Returns false, and writes nothing, if it would be huge. */
bool venus_command_invent(struct wire_bytes *out, uint32_t number, struct gpu_context *context,
                          struct input *input);
