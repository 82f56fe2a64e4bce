/* Writing qcow2, against a plain array of bytes and qemu-img. */
#include "devices/bytes.h"
#include "host/descriptor.h"
#include "tests/unit/support/images.h"

enum { SIZE = (3 << 20) + 512, BASE_SIZE = (2 << 20) + 1024, SECTORS = SIZE / 512 };

#define OVER_BASE "qemu-img create -q -f qcow2 -b base -F raw image 3146240 -o "

struct subject {
    struct drive *drive, *base;
    struct block_image *image;
    uint8_t *expected;
};

static struct block_image *open_over_base(struct drive *drive, struct drive *base)
{
    return drive_open(drive, BLOCK_QCOW2, true,
                      base ? drive_open(base, BLOCK_RAW, false, NULL) : NULL);
}

/* `command` makes "image", perhaps from "source" or over "base". NULL asks for Berth's overlay. */
static struct subject subject_create(const char *command, uint32_t alignment)
{
    struct error error;
    uint8_t *contents = images_make_contents(SIZE, 5);
    images_store("source", contents, SIZE);
    images_store("base", contents, BASE_SIZE);
    free(contents);
    images_run("rm -f image && %s", command ?: "true");
    if (!command) {
        uv_file file = images_open("image");
        assert_done(block_overlay_create(file, SIZE, "base", BLOCK_RAW, &error), error);
        descriptor_close(file);
    }
    images_run("qemu-img convert -t unsafe image expected");
    struct subject subject = {.drive = images_load("image", alignment), .expected = malloc(SIZE)};
    if (!command || strstr(command, "base"))
        subject.base = images_load("base", alignment);
    subject.image = open_over_base(subject.drive, subject.base);
    struct drive *expected = images_load("expected", 1);
    memcpy(subject.expected, expected->bytes, SIZE);
    drive_destroy(expected);
    return subject;
}

static void subject_destroy(struct subject *subject)
{
    block_image_close(subject->image);
    drive_destroy(subject->drive);
    if (subject->base)
        drive_destroy(subject->base);
    free(subject->expected);
}

static void assert_qemu_agrees(struct subject *subject)
{
    struct error error;
    assert_done(subject->image->driver->flush(subject->image, &error), error);
    images_assert_contents(subject->image, subject->expected, SIZE);
    images_store("image", subject->drive->bytes, subject->drive->size);
    images_store("expected", subject->expected, SIZE);
    images_run("qemu-img check -q image && qemu-img compare -q -F raw image expected");
    assert_int_equal(subject->drive->misaligned, 0);
    assert_true(!subject->base || subject->base->change_count == 0);
}

static struct block_range random_range(unsigned *seed)
{
    uint64_t sector = rand_r(seed) % SECTORS;
    uint64_t count = 1 + rand_r(seed) % (rand_r(seed) % 4 ? 16 : 500);
    return (struct block_range){sector * 512, min_u64(count, SECTORS - sector) * 512};
}

/* Writes, zeroes or discards, and brings `expected` up to date. */
static bool change(struct subject *subject, struct block_range range, unsigned kind, uint8_t value,
                   struct error *error)
{
    struct block_image *image = subject->image;
    uint8_t *expected = subject->expected + range.offset;
    struct block_data data = BLOCK_DATA(expected, range.size);
    if (kind > 1) {
        memset(expected, value, range.size);
        return image->driver->write(image, range.offset, data, error);
    }
    if (kind == 1)
        memset(expected, 0, range.size);
    if (!image->driver->clear(image, range.offset, range.size, kind == 1, error))
        return false;
    for (size_t at = 0; kind == 0 && at < range.size; at += 512) { /* as it was, or zeros */
        uint8_t sector[512];
        assert_true(block_image_read(image, range.offset + at, BLOCK_DATA(sector, 512), error));
        if (memcmp(sector, expected + at, 512) != 0)
            memset(expected + at, 0, 512);
    }
    return true;
}

static void random_changes_match_raw(void **state)
{
    (void)state;
    static const char *const commands[] = {
        NULL,
        OVER_BASE "compat=0.10",
        OVER_BASE "cluster_size=512,refcount_bits=64", /* outgrows its refcount directory */
        OVER_BASE "cluster_size=1k,refcount_bits=1",
        OVER_BASE "cluster_size=2M,refcount_bits=4",
        OVER_BASE "lazy_refcounts=on && qemu-io -c 'write -q 0 1M' -c 'write -q -z 0 1M' image",
        "qemu-img convert -c -O qcow2 -o cluster_size=4k source image",
        "qemu-img convert -c -O qcow2 -o compression_type=zstd source image",
        "qemu-img convert -O qcow2 -o cluster_size=4k source image && qemu-img snapshot -c s image",
    };
    for (unsigned i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct error error;
        struct subject subject = subject_create(commands[i], i % 2 ? 512 : 4096);
        for (unsigned step = 0, seed = i; step < 300; step++) {
            struct block_range range = random_range(&seed);
            assert_done(change(&subject, range, rand_r(&seed) % 6, step, &error), error);
            if (step % 100 == 99) {
                assert_qemu_agrees(&subject);
                block_image_close(subject.image);
                subject.image = open_over_base(subject.drive, subject.base);
            }
        }
        if (commands[i] && strstr(commands[i], "snapshot"))
            images_run("qemu-img snapshot -a s image && qemu-img compare -q -F raw image source");
        subject_destroy(&subject);
    }
}

/* Every sector holds what the last flush found there, or something written since. */
static void assert_flushed_data_survives(struct block_image *image, const uint8_t *flushed,
                                         const uint32_t *values_since)
{
    struct error error;
    uint8_t *bytes = malloc(SIZE);
    assert_done(block_image_read(image, 0, BLOCK_DATA(bytes, SIZE), &error), error);
    for (size_t at = 0; at < SIZE; at += 512) {
        bool is_newer = bytes[at] < 32 && values_since[at / 512] >> bytes[at] & 1 &&
                        memcmp(bytes + at, bytes + at + 1, 511) == 0;
        if (!is_newer && memcmp(bytes + at, flushed + at, 512) != 0)
            fail_msg("the sector at byte %zu is lost", at);
    }
    free(bytes);
}

static void cut_power(struct subject *subject, size_t changes, const uint8_t *flushed,
                      const uint32_t *values_since, unsigned *seed)
{
    struct error error;
    struct drive *drive = drive_after_power_cut(subject->drive, changes, seed);
    struct block_image *image = open_over_base(drive, subject->base);
    assert_flushed_data_survives(image, flushed, values_since);
    /* Carrying on must not make matters worse either. */
    assert_done(image->driver->write(image, SIZE - 512, BLOCK_DATA(flushed, 512), &error) &&
                    image->driver->flush(image, &error),
                error);
    images_store("image", drive->bytes, drive->size);
    int verdict = images_shell("qemu-img check -q image 2>/dev/null");
    if (verdict != 0 && verdict != 3) /* 3 is for leaks alone */
        fail_msg("qemu-img check gives %d after change %zu", verdict, changes);
    block_image_close(image);
    drive_destroy(drive);
}

static void a_power_cut_at_any_write_keeps_flushed_data(void **state)
{
    (void)state;
    static const char *const commands[] = {
        NULL,
        OVER_BASE "cluster_size=512,refcount_bits=64 && qemu-io -c 'write -q 0 1900k' image",
        "qemu-img convert -c -O qcow2 source image",
    };
    for (unsigned i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct error error;
        struct subject subject = subject_create(commands[i], 512);
        uint8_t *flushed = malloc(SIZE);
        for (unsigned round = 0, seed = i; round < 3; round++) {
            uint32_t values_since[SECTORS] = {0};
            size_t first = subject.drive->change_count;
            memcpy(flushed, subject.expected, SIZE);
            for (uint8_t value = 0; value < 4; value++) {
                struct block_range range = random_range(&seed);
                if (value == 3) /* new clusters for certain */
                    range = (struct block_range){(2100 + 200 * round) << 10, 40 << 10};
                assert_done(change(&subject, range, value ? 2 : 1, value, &error), error);
                for (size_t at = range.offset; at < range.offset + range.size; at += 512)
                    values_since[at / 512] |= 1U << value;
            }
            assert_done(subject.image->driver->flush(subject.image, &error), error);
            for (size_t changes = first; changes < subject.drive->change_count; changes++)
                cut_power(&subject, changes, flushed, values_since, &seed);
        }
        cut_power(&subject, subject.drive->change_count, subject.expected, (uint32_t[SECTORS]){0},
                  &(unsigned){0});
        free(flushed);
        subject_destroy(&subject);
    }
}

static void a_full_host_disk_loses_nothing(void **state)
{
    (void)state;
    struct error error;
    struct subject subject = subject_create(OVER_BASE "cluster_size=512,refcount_bits=64", 4096);
    struct block_image *image = subject.image;
    for (unsigned step = 0, seed = 1; step < 100; step++) {
        struct block_range range = random_range(&seed);
        subject.drive->write_failure = UV_ENOSPC;
        assert_false(change(&subject, range, 2, step, &error));
        assert_int_equal(error.code, ERR_NO_SPACE);
        if (!image->driver->flush(image, &error))
            assert_int_equal(error.code, ERR_NO_SPACE);
        subject.drive->write_failure = 0;
        assert_done(change(&subject, range, 2, step, &error), error);
    }
    assert_qemu_agrees(&subject);
    subject_destroy(&subject);
}

static void a_failed_sync_is_never_forgotten(void **state)
{
    (void)state;
    struct error error;
    struct subject subject = subject_create(NULL, 1);
    subject.drive->sync_failure = UV_EIO;
    assert_false(subject.image->driver->flush(subject.image, &error));
    subject.drive->sync_failure = 0;
    assert_false(subject.image->driver->flush(subject.image, &error));
    assert_non_null(strstr(error.message, "lost writes"));
    subject_destroy(&subject);
}

static void growing_keeps_the_data(void **state)
{
    (void)state;
    static const char *const commands[] = {NULL, OVER_BASE "cluster_size=512",
                                           OVER_BASE "compat=0.10"};
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        struct error error;
        struct subject subject = subject_create(commands[i], 1);
        assert_done(change(&subject, (struct block_range){SIZE - 4096, 4096}, 2, 9, &error), error);
        assert_qemu_agrees(&subject);
        struct block_layer layer = {images_open("image"), BLOCK_QCOW2};
        uint64_t size = UINT64_C(1) << (i == 1 ? 30 : 43);
        assert_done(block_layer_grow(layer, size, &error), error);
        descriptor_close(layer.file);
        images_run("qemu-img check -q image && qemu-img compare -q -F raw image expected && "
                   "qemu-img info image | grep -q '(%llu bytes)'",
                   (unsigned long long)size);
        subject_destroy(&subject);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_changes_match_raw),
        cmocka_unit_test(a_power_cut_at_any_write_keeps_flushed_data),
        cmocka_unit_test(a_full_host_disk_loses_nothing),
        cmocka_unit_test(a_failed_sync_is_never_forgotten),
        cmocka_unit_test(growing_keeps_the_data),
    };
    return cmocka_run_group_tests(tests, images_set_up, images_tear_down);
}
