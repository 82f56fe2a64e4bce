/* Files without a name, which vanish when they are closed. */
#pragma once

#include "host/descriptor.h"

uv_file temporary_file(const void *bytes, size_t size);
void temporary_resize(uv_file file, uint64_t size);
void temporary_flip_bit(uv_file file, uint64_t offset, unsigned bit);
