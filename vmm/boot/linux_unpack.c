/* A bzImage's payload is a compressed ELF file. If the kernel can run at a random address, lists of
 * the places that hold addresses follow it. */
#include "vmm/boot/loader.h"

#include <string.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#define KERNEL_MAP UINT64_C(0xffffffff80000000)

enum { KERNEL_MAP_SIZE = 1 << 30, MAX_SEGMENTS = 16, MAX_LISTS = 3 };

/* Both return the size unpacked, or 0. */
static size_t zstd_unpack(struct boot_image payload, uint8_t *output, size_t room)
{
    size_t frame = ZSTD_findFrameCompressedSize(payload.bytes, payload.size);
    size_t size = ZSTD_isError(frame) ? frame : ZSTD_decompress(output, room, payload.bytes, frame);
    return ZSTD_isError(size) ? 0 : size;
}

static size_t gzip_unpack(struct boot_image payload, uint8_t *output, size_t room)
{
    enum { GZIP_ONLY = 16 };
    z_stream stream = {
        .next_in = payload.bytes, .avail_in = payload.size, .next_out = output, .avail_out = room};
    if (inflateInit2(&stream, GZIP_ONLY + MAX_WBITS) != Z_OK)
        return 0;
    size_t size = inflate(&stream, Z_FINISH) == Z_STREAM_END ? stream.total_out : 0;
    inflateEnd(&stream);
    return size;
}

/* The section headers come last in the ELF file. */
static uint64_t elf_size(struct boot_image elf)
{
    return boot_image_read(elf, 40, 8) + boot_image_read(elf, 58, 2) * boot_image_read(elf, 60, 2);
}

/* Segments only move down, and never as far as the lists, so this works in place. */
static bool segments_place(uint8_t *output, struct boot_image elf, uint64_t link_address)
{
    struct elf_segment segments[MAX_SEGMENTS];
    unsigned count = elf_segment_count(elf);
    if (count > MAX_SEGMENTS)
        return false;
    for (unsigned i = 0; i < count; i++)
        if (!elf_segment_at(elf, i, &segments[i]) ||
            (segments[i].type == ELF_LOAD &&
             segments[i].address - link_address > segments[i].offset))
            return false;
    for (unsigned i = 0; i < count; i++)
        if (segments[i].type == ELF_LOAD)
            memmove(output + segments[i].address - link_address, output + segments[i].offset,
                    segments[i].file_size);
    return true;
}

/* Each list starts with a zero: 64-bit addresses, 32-bit distances from moving code to what stays
 * (until Linux 6.14), and 32-bit addresses. */
static bool relocate(uint8_t *output, uint64_t size, struct boot_image lists, uint64_t link_address,
                     uint64_t shift)
{
    unsigned count = 0, list = 0;
    for (size_t at = 0; at < lists.size; at += 4)
        count += boot_image_read(lists, at, 4) == 0;
    if (count < MAX_LISTS - 1 || count > MAX_LISTS || boot_image_read(lists, 0, 4) != 0)
        return false;
    for (size_t at = 0; at < lists.size; at += 4) {
        int32_t entry = (int32_t)boot_image_read(lists, at, 4);
        if (entry == 0) {
            list++;
            continue;
        }
        uint64_t offset = (uint64_t)(int64_t)entry - KERNEL_MAP - link_address, value;
        if (offset > size - sizeof value)
            return false;
        memcpy(&value, output + offset, sizeof value);
        value += list == 1 || list == count ? shift : -shift;
        memcpy(output + offset, &value, list == 1 ? 8 : 4);
    }
    return true;
}

bool linux_unpack(struct boot *boot, struct boot_image payload, struct linux_placement *placement)
{
    uint8_t *output = boot_claim(boot, placement->address, placement->size);
    size_t size = boot_image_read(payload, 0, 4) == ZSTD_MAGICNUMBER
                      ? zstd_unpack(payload, output, placement->size)
                      : gzip_unpack(payload, output, placement->size);
    struct boot_image all = {output, size}, elf = {output, elf_size(all)};
    if (elf.size > size || !elf_detect(elf) || (size - elf.size) % 4 != 0 ||
        placement->link_address + placement->size > KERNEL_MAP_SIZE)
        return false;
    placement->entry = placement->address + elf_entry(elf) - placement->link_address;
    placement->randomize = placement->randomize && size > elf.size;
    if (!segments_place(output, elf, placement->link_address))
        return false;
    if (!placement->randomize)
        return true;
    uint64_t spare = KERNEL_MAP_SIZE - placement->link_address - placement->size;
    uint64_t slots = spare / placement->alignment;
    return relocate(output, elf.size, (struct boot_image){output + elf.size, size - elf.size},
                    placement->link_address, boot_random(slots ? slots : 1) * placement->alignment);
}
