/* Bit-reflected CRCs that continue from `value`, and do not invert the result. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint32_t fs_crc32c(uint32_t value, const void *data, size_t size);
uint16_t fs_crc16(uint16_t value, const void *data, size_t size);
