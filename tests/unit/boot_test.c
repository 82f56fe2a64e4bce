#include "tests/unit/support/temporary.h"
#include "vmm/boot/loader.h"

#include <zstd.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { RAM = 16 << 20, LINK = 2 << 20, BODY = 0x400, TEXT = 0x200, ELF_SIZE = 0x300 };

#define KERNEL_ADDRESS (UINT64_C(0xffffffff80000000) + LINK)

struct file {
    uint8_t bytes[2048];
    size_t size;
};

static void put(struct file *file, size_t offset, unsigned size, uint64_t value)
{
    memcpy(file->bytes + offset, &value, size);
    file->size = file->size > offset + size ? file->size : offset + size;
}

/* One loaded segment, which starts with a 64-bit, a relative and a 32-bit address, and a note. */
static struct file elf_make(bool pvh)
{
    struct file elf = {0};
    put(&elf, 0, 6, 0x0102464c457f);
    put(&elf, 18, 2, 62);
    const uint64_t header[] = {LINK + 0x20, 64, ELF_SIZE};
    const uint64_t segments[] = {
        ELF_LOAD, TEXT, KERNEL_ADDRESS, LINK, 0x100, 0x1000, 0, ELF_NOTE, 0x100, 0, 0, 20, 20, 0};
    const uint32_t note[] = {4, 4, pvh ? 18 : 1, 0x6e6558, LINK + 0x40};
    memcpy(elf.bytes + 24, header, sizeof header);
    put(&elf, 54, 4, 2 << 16 | 56);
    memcpy(elf.bytes + 64, segments, sizeof segments);
    memcpy(elf.bytes + 0x100, note, sizeof note);
    put(&elf, TEXT, 8, KERNEL_ADDRESS);
    put(&elf, TEXT + 12, 4, KERNEL_ADDRESS);
    elf.size = ELF_SIZE;
    return elf;
}

static struct file bzimage_make(bool with_relative_list)
{
    struct file elf = elf_make(false), image = {0};
    for (unsigned list = 0, place = 0; list < 3; place += list++ ? 4 : 8)
        if (list != 1 || with_relative_list)
            put(&elf, elf.size, 8, (KERNEL_ADDRESS + place) << 32);
    size_t size = ZSTD_compress(image.bytes + BODY, 1000, elf.bytes, elf.size, 1);
    put(&image, BODY + size, 4, elf.size);
    put(&image, 0x1f1, 1, 1);
    put(&image, 0x1f4, 4, size / 16);
    put(&image, 0x200, 8, 0x020f537264486aeb);
    put(&image, 0x22c, 4, 0x7fffffff);
    put(&image, 0x230, 8, 0x0001000100200000);
    put(&image, 0x238, 4, 16);
    put(&image, 0x24c, 4, size + 4);
    put(&image, 0x258, 8, LINK);
    put(&image, 0x260, 4, 1 << 20);
    return image;
}

static struct file multiboot_make(void)
{
    struct file image = {.size = 64};
    const uint32_t header[] = {0x1badb002, 0x10002,  -0x1badb002 - 0x10002, LINK + 8, LINK, 0,
                               0,          LINK + 48};
    memcpy(image.bytes + 8, header, sizeof header);
    return image;
}

static bool load(struct boot *boot, struct file kernel, const char *append, struct error *error)
{
    uint8_t *ram = boot->ram ? boot->ram : calloc(1, RAM);
    *boot = (struct boot){.ram = ram, .low_ram = RAM, .append = append};
    boot->kernel = temporary_file(kernel.bytes, kernel.size);
    boot->initrd = temporary_file("initrd", 7);
    boot->extra_initrd = temporary_file("extra", 6);
    bool loaded = boot_load(boot, error);
    descriptor_close(boot->kernel);
    descriptor_close(boot->initrd);
    descriptor_close(boot->extra_initrd);
    return loaded;
}

static uint64_t peek(const struct boot *boot, uint64_t address, unsigned size)
{
    return boot_image_read((struct boot_image){boot->ram, RAM}, address, size);
}

static void linux_is_unpacked_and_relocated_at_random(void **state)
{
    (void)state;
    struct boot boot = {0};
    uint64_t places = 0, shifts = 0;
    for (unsigned round = 0; round < 40; round++) {
        assert_true(load(&boot, bzimage_make(round % 2), "quiet", &(struct error){0}));
        uint64_t start = boot.cpu.registers.rip - 0x20, info = boot.cpu.registers.gpr[X86_RSI];
        uint64_t shift = peek(&boot, start, 8) - KERNEL_ADDRESS;
        assert_true(start % LINK == 0 && shift % LINK == 0 && shift < (1 << 30) - LINK);
        assert_int_equal(peek(&boot, start + 8, 4), round % 2 ? (uint32_t)-shift : 0);
        assert_int_equal(peek(&boot, start + 12, 4), (uint32_t)(KERNEL_ADDRESS + shift));
        assert_true(start + (1 << 20) <= peek(&boot, info + 0x218, 4));
        assert_int_equal(peek(&boot, info + 0x21c, 4), 14);
        assert_memory_equal(boot.ram + peek(&boot, info + 0x218, 4), "initrd\0\0extra", 14);
        assert_string_equal((char *)boot.ram + peek(&boot, info + 0x228, 4), "quiet");
        assert_true(peek(&boot, info + 0x211, 1) & 2);
        places |= start ^ LINK;
        shifts |= shift;
    }
    assert_true(places && shifts);
    free(boot.ram);
}

static void nokaslr_is_obeyed(void **state)
{
    (void)state;
    struct boot boot = {0};
    assert_true(load(&boot, bzimage_make(true), "quiet nokaslr", &(struct error){0}));
    assert_int_equal(boot.cpu.registers.rip, LINK + 0x20);
    assert_int_equal(peek(&boot, LINK, 8), KERNEL_ADDRESS);
    free(boot.ram);
}

static void other_payloads_unpack_themselves(void **state)
{
    (void)state;
    struct boot boot = {0};
    struct file image = bzimage_make(true);
    put(&image, BODY, 4, 0x587a37fd); /* xz */
    assert_true(load(&boot, image, "", &(struct error){0}));
    assert_int_equal(boot.cpu.registers.rip, LINK + 0x200);
    assert_memory_equal(boot.ram + LINK, image.bytes + BODY, image.size - BODY);
    free(boot.ram);
}

static void pvh_and_multiboot_get_their_records(void **state)
{
    (void)state;
    struct boot boot = {0};
    assert_true(load(&boot, elf_make(true), "one", &(struct error){0}));
    uint64_t info = boot.cpu.registers.gpr[X86_RBX];
    assert_int_equal(boot.cpu.registers.rip, LINK + 0x40);
    assert_int_equal(peek(&boot, info, 4), 0x336ec578);
    assert_string_equal((char *)boot.ram + peek(&boot, peek(&boot, info + 16, 8), 8), "initrd");
    assert_string_equal((char *)boot.ram + peek(&boot, info + 24, 8), "one");
    assert_int_equal(peek(&boot, peek(&boot, info + 40, 8) + 2 * 24 + 8, 8), RAM - (1 << 20));

    assert_true(load(&boot, multiboot_make(), "two", &(struct error){0}));
    info = boot.cpu.registers.gpr[X86_RBX];
    assert_int_equal(boot.cpu.registers.rip, LINK + 48);
    assert_int_equal(peek(&boot, LINK + 8, 4), 0x1badb002);
    assert_int_equal(peek(&boot, info + 8, 4), (RAM >> 10) - 1024);
    assert_string_equal((char *)boot.ram + peek(&boot, info + 16, 4), "two");
    assert_string_equal((char *)boot.ram + peek(&boot, peek(&boot, info + 24, 4), 4), "initrd");
    free(boot.ram);
}

static void expect_refusal(struct file kernel, const char *append, const char *words)
{
    struct boot boot = {0};
    struct error error;
    assert_false(load(&boot, kernel, append, &error));
    assert_non_null(strstr(error.message, words));
    free(boot.ram);
}

static void refusals_name_their_cause(void **state)
{
    (void)state;
    expect_refusal((struct file){0}, "", "not a bzImage");
    expect_refusal(elf_make(false), "", "not a bzImage");
    struct file image = bzimage_make(true);
    expect_refusal(image, "seventeen letters", "holds only 16 bytes");
    put(&image, 0x260, 4, RAM);
    expect_refusal(image, "", "needs at least 19 MiB");
    image.size -= 48;
    expect_refusal(image, "", "truncated");
}

static void mangled_kernels_stay_inside_ram(void **state)
{
    (void)state;
    const struct file kernels[] = {bzimage_make(true), elf_make(true), multiboot_make()};
    struct boot boot = {0};
    unsigned seed = 5, refused = 0, rounds = 6000;
    for (unsigned round = 0; round < rounds; round++) {
        struct file kernel = kernels[round % 3];
        for (unsigned i = 0; i < 6; i++)
            kernel.bytes[rand_r(&seed) % kernel.size] = rand_r(&seed) % 2 ? 0xff : rand_r(&seed);
        if (round % 7 == 0)
            kernel.size = rand_r(&seed) % kernel.size;
        refused += !load(&boot, kernel, "", &(struct error){0});
    }
    assert_in_range(refused, 1, rounds - 1);
    free(boot.ram);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linux_is_unpacked_and_relocated_at_random),
        cmocka_unit_test(nokaslr_is_obeyed),
        cmocka_unit_test(other_payloads_unpack_themselves),
        cmocka_unit_test(pvh_and_multiboot_get_their_records),
        cmocka_unit_test(refusals_name_their_cause),
        cmocka_unit_test(mangled_kernels_stay_inside_ram),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
