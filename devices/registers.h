/* Little-endian fields of 1 to 8 bytes, in byte arrays and in wider registers. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint64_t bytes_load(const void *bytes, unsigned size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

static inline void bytes_store(void *bytes, unsigned size, uint64_t value)
{
    memcpy(bytes, &value, size);
}

static inline uint64_t register_extract(uint64_t value, uint64_t offset, unsigned size)
{
    return value >> 8 * offset & UINT64_MAX >> (64 - 8 * size);
}

/* The byte that makes these sum to zero. */
static inline uint8_t bytes_checksum(const uint8_t *bytes, size_t size)
{
    uint8_t sum = 0;

    while (size--)
        sum -= *bytes++;
    return sum;
}
