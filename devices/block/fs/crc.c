#include "devices/block/fs/crc.h"

static uint32_t crc(uint32_t polynomial, uint32_t value, const void *data, size_t size)
{
    for (const uint8_t *byte = data; size--; byte++) {
        value ^= *byte;
        for (unsigned bit = 0; bit < 8; bit++)
            value = value >> 1 ^ (polynomial & -(value & 1));
    }
    return value;
}

uint32_t fs_crc32c(uint32_t value, const void *data, size_t size)
{
    return crc(0x82f63b78, value, data, size);
}

uint16_t fs_crc16(uint16_t value, const void *data, size_t size)
{
    return (uint16_t)crc(0xa001, value, data, size);
}
