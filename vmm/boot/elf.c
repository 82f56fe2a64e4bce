/* The program headers of 32- and 64-bit x86 ELF files. */
#include "vmm/boot/loader.h"

#include <string.h>

/* The two classes differ in the size of an address, and so in where fields lie. */
static unsigned word_size(struct boot_image image)
{
    return boot_image_read(image, 4, 1) == 2 ? 8 : 4;
}

bool elf_detect(struct boot_image image)
{
    enum { I386 = 3, X86_64 = 62 };
    uint64_t machine = boot_image_read(image, 18, 2);
    return boot_image_read(image, 0, 4) == 0x464c457f && (machine == I386 || machine == X86_64);
}

uint64_t elf_entry(struct boot_image image)
{
    return boot_image_read(image, 24, word_size(image));
}

unsigned elf_segment_count(struct boot_image image)
{
    return boot_image_read(image, 32 + 3 * word_size(image), 2);
}

bool elf_segment_at(struct boot_image image, unsigned index, struct elf_segment *segment)
{
    unsigned word = word_size(image);
    uint64_t table = boot_image_read(image, 24 + word, word);
    uint64_t at = table + index * boot_image_read(image, 30 + 3 * word, 2);
    *segment = (struct elf_segment){
        .type = boot_image_read(image, at, 4),
        .offset = boot_image_read(image, at + word, word),
        .address = boot_image_read(image, at + 3 * word, word),
        .file_size = boot_image_read(image, at + 4 * word, word),
        .memory_size = boot_image_read(image, at + 5 * word, word),
    };
    return table < image.size && at + 6 * word <= image.size && segment->offset <= image.size &&
           segment->file_size <= image.size - segment->offset &&
           (segment->type != ELF_LOAD || segment->file_size <= segment->memory_size);
}

bool elf_load(struct boot *boot, struct boot_image image, uint64_t *end, struct error *error)
{
    uint64_t total = 0;
    *end = 0;
    for (unsigned i = 0; i < elf_segment_count(image); i++) {
        struct elf_segment segment;
        if (!elf_segment_at(image, i, &segment))
            return error_set(error, ERR_INVALID_KERNEL,
                             "the kernel is truncated or damaged: segment %u lies outside it", i);
        if (segment.type != ELF_LOAD || segment.memory_size == 0)
            continue;
        if (!boot_check_room(boot, segment.address, segment.memory_size, error))
            return false;
        total += segment.file_size;
        if (total > boot->low_ram)
            return error_set(error, ERR_INVALID_KERNEL, "the kernel's segments overlap");
        memcpy(boot_claim(boot, segment.address, segment.file_size), image.bytes + segment.offset,
               segment.file_size);
        if (*end < segment.address + segment.memory_size)
            *end = segment.address + segment.memory_size;
    }
    return *end > 0 || error_set(error, ERR_INVALID_KERNEL, "the kernel has nothing to load");
}
