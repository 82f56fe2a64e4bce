/* Reading what qemu-img writes, and refusing what is damaged. */
#include "devices/bytes.h"
#include "host/descriptor.h"
#include "tests/unit/support/images.h"

enum { SIZE = (5 << 20) + 3 * 512 };

static const struct variant {
    enum block_format format;
    const char *options;
} variants[] = {
    {BLOCK_RAW, "raw"},
    {BLOCK_QCOW2, "qcow2"},
    {BLOCK_QCOW2, "qcow2 -o compat=0.10"},
    {BLOCK_QCOW2, "qcow2 -c -o compat=0.10,cluster_size=4096"},
    {BLOCK_QCOW2, "qcow2 -c"},
    {BLOCK_QCOW2, "qcow2 -c -o compression_type=zstd"},
    {BLOCK_QCOW2, "qcow2 -o cluster_size=512"},
    {BLOCK_QCOW2, "qcow2 -c -o cluster_size=2M"},
    {BLOCK_QCOW2, "qcow2 -o preallocation=metadata"},
    {BLOCK_QCOW2, "qcow2 -o extended_l2=on"},
    {BLOCK_VDI, "vdi"},
    {BLOCK_VDI, "vdi -o static=on"},
    {BLOCK_VMDK, "vmdk"},
    {BLOCK_VMDK, "vmdk -o subformat=streamOptimized"},
    {BLOCK_VHD, "vpc -o force_size=on"},
    {BLOCK_VHD, "vpc -o force_size=on,subformat=fixed"},
    {BLOCK_VHDX, "vhdx -o block_size=1M"},
    {BLOCK_VHDX, "vhdx -o subformat=fixed"},
};

static const struct variant *const variants_end = variants + sizeof variants / sizeof *variants;

static uint8_t *make_source(void)
{
    uint8_t *contents = images_make_contents(SIZE, 7);
    contents[SIZE - 1] = 1;
    images_store("source", contents, SIZE);
    return contents;
}

static void make_image(const char *options)
{
    images_run("rm -f image && qemu-img convert -f raw -O %s source image", options);
}

/* Detects and describes, as the daemon does. */
static bool inspect(const char *name, struct block_layer *layer,
                    struct block_description *description, struct error *error)
{
    layer->file = images_open(name);
    bool ok = block_format_detect(layer->file, &layer->format, error) &&
              block_layer_describe(*layer, description, error);
    descriptor_close(layer->file);
    return ok;
}

static void assert_refused(const char *name, enum error_code code, const char *words)
{
    struct error error;
    assert_false(inspect(name, &(struct block_layer){0}, &(struct block_description){0}, &error));
    if (error.code != code || !strstr(error.message, words))
        fail_msg("wanted \"%s\", got %s: %s", words, error_code_name(error.code), error.message);
}

static void patch(const char *name, uint64_t offset, const void *bytes, size_t size)
{
    uv_file file = images_open(name);
    assert_true(descriptor_write(file, bytes, size, offset, name, &(struct error){0}));
    descriptor_close(file);
}

static void every_format_reads_right_on_4k_storage(void **state)
{
    (void)state;
    uint8_t *contents = make_source();
    for (const struct variant *variant = variants; variant < variants_end; variant++) {
        struct error error;
        struct block_layer layer;
        struct block_description description = {0};
        make_image(variant->options);
        assert_done(inspect("image", &layer, &description, &error), error);
        assert_int_equal(layer.format, variant->format);
        assert_int_equal(description.size, SIZE);

        struct drive *drive = images_load("image", 4096);
        struct block_image *image = drive_open(drive, variant->format, false, NULL);
        images_assert_contents(image, contents, SIZE);
        for (unsigned i = 0, seed = 1; i < 50; i++) {
            uint8_t bytes[3 * 512];
            size_t offset = rand_r(&seed) % (SIZE / 512 - 2) * 512;
            assert_true(block_image_read(image, offset, BLOCK_DATA(bytes, sizeof bytes), &error));
            assert_memory_equal(bytes, contents + offset, sizeof bytes);
        }
        assert_int_equal(drive->misaligned + drive->change_count, 0);
        block_image_close(image);
        drive_destroy(drive);
    }
    free(contents);
}

static void large_sparse_images_convert_to_small_equal_files(void **state)
{
    (void)state;
    static const char *const formats[] = {"raw", "qcow2", "vdi", "vmdk", "vpc", "vhdx"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        struct error error;
        struct block_layer source, target = {.format = i % 2 ? BLOCK_RAW : BLOCK_QCOW2};
        images_run("rm -f image copy && qemu-img create -q -f %s %s image 9G && qemu-io -f %s -c "
                   "'write -q -P 1 3k 70k' -c 'write -q -P 2 8200M 1M' image",
                   formats[i], i == 5 ? "-o block_size=1M,block_state_zero=on" : "", formats[i]);
        assert_true(block_format_parse(formats[i], &source.format));
        source.file = images_open("image");
        target.file = images_open("copy");
        assert_done(block_chain_convert(&source, 1, target, &error), error);
        descriptor_close(source.file);
        descriptor_close(target.file);
        images_run("qemu-img compare -q -f %s image copy", formats[i]);
        images_run("test $(du -k copy | cut -f1) -lt 2000");
        if (target.format == BLOCK_QCOW2)
            images_run("qemu-img check -q copy");
    }
}

static void chains_show_the_newest_data_and_zero_clusters(void **state)
{
    (void)state;
    free(make_source());
    images_run("qemu-img create -q -f qcow2 -o cluster_size=4k -b source -F raw middle 4M && "
               "qemu-io -c 'write -q -P 3 5k 300k' -c 'write -q -z 1M 1M' middle && "
               "qemu-img create -q -f qcow2 -b middle -F qcow2 top 8M && "
               "qemu-io -c 'write -q -P 4 100k 1M' -c 'write -q -z 128k 64k' -c 'write -q 7M 512' "
               "top && qemu-img convert top expected");
    struct error error;
    struct block_layer layers[] = {{images_open("top"), BLOCK_QCOW2},
                                   {images_open("middle"), BLOCK_QCOW2},
                                   {images_open("source"), BLOCK_RAW}};
    struct block_description description;
    assert_done(block_layer_describe(layers[0], &description, &error), error);
    assert_string_equal(description.backing_name, "middle");
    assert_string_equal(description.backing_format, "qcow2");

    struct drive *expected = images_load("expected", 1);
    uint8_t *bytes = malloc(expected->size);
    assert_done(block_chain_read(layers, 3, 0, bytes, expected->size, &error), error);
    assert_true(memcmp(bytes, expected->bytes, expected->size) == 0);
    /* The name in the header opens nothing by itself. */
    assert_done(block_chain_read(layers, 1, 0, bytes, 64 << 10, &error), error);
    assert_true(bytes[0] == 0 && memcmp(bytes, bytes + 1, (64 << 10) - 1) == 0);
    for (int i = 0; i < 3; i++)
        descriptor_close(layers[i].file);
    drive_destroy(expected);
    free(bytes);
}

/* qemu-img puts a stream's directory first; VMware and VirtualBox name it in a footer. */
static void a_vmdk_stream_may_keep_its_header_in_the_footer(void **state)
{
    (void)state;
    uint8_t *contents = make_source(), tail[3 * 512] = {0};
    make_image("vmdk -o subformat=streamOptimized");
    struct drive *drive = images_load("image", 1);
    memcpy(tail + 512, drive->bytes, 512);
    patch("image", 56, &(uint64_t){UINT64_MAX}, 8);
    assert_refused("image", ERR_DAMAGED_IMAGE, "no footer");
    patch("image", align_up(drive->size, 512), tail, sizeof tail);
    drive_destroy(drive);

    drive = images_load("image", 1);
    struct block_image *image = drive_open(drive, BLOCK_VMDK, false, NULL);
    images_assert_contents(image, contents, SIZE);
    block_image_close(image);
    drive_destroy(drive);
    free(contents);
}

static void unsupported_features_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"qemu-img create -q -f qcow2 -o data_file=data image 1M", "external data file"},
        {"qemu-img create -q -f qcow2 --object secret,id=s,data=x "
         "-o encrypt.format=aes,encrypt.key-secret=s image 1M",
         "encrypted"},
        {"qemu-img create -q -f qcow image 1M", "version other than 2 and 3"},
        {"qemu-img create -q -f vmdk -o subformat=monolithicFlat image 1M", "VMDK descriptor"},
        {"qemu-img create -q -f vmdk -o subformat=twoGbMaxExtentSparse s 1M && mv s-s001 image",
         "split VMDK"},
        {"echo disk | gzip >image", "gzip"},
        {"echo disk | xz >image", "xz"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        images_run("rm -f image && %s", cases[i][0]);
        assert_refused("image", ERR_UNSUPPORTED_IMAGE, cases[i][1]);
    }
}

static void the_newer_intact_header_of_a_vhdx_counts(void **state)
{
    (void)state;
    free(make_source());
    make_image("vhdx");
    struct drive *drive = images_load("image", 1);
    uint8_t *header = drive->bytes + (64 << 10);
    store_le64(header + 8, UINT64_MAX); /* the newer of the two */
    store_le32(header + 4, 0);
    header[66] = 2; /* the version */
    uint32_t crc = UINT32_MAX;
    for (unsigned bit = 0; bit < 4096 * 8; bit++)
        crc = crc >> 1 ^ ((crc ^ header[bit / 8] >> bit % 8) & 1) * 0x82f63b78;
    store_le32(header + 4, ~crc);
    images_store("image", drive->bytes, drive->size);
    assert_refused("image", ERR_UNSUPPORTED_IMAGE, "version");

    patch("image", (64 << 10) + 200, "torn", 4); /* so the older header counts */
    assert_true(inspect("image", &(struct block_layer){0}, &(struct block_description){0},
                        &(struct error){0}));
    drive_destroy(drive);
}

static void damage_is_named(void **state)
{
    (void)state;
    static const struct {
        const char *options, *words;
        unsigned offset;
        uint8_t value;
    } cases[] = {
        {"qcow2", "cluster size", 23, 40},      {"qcow2", "too small", 39, 0},
        {"qcow2", "32 MiB", 36, 0x7f},          {"qcow2", "not aligned", 47, 8},
        {"qcow2", "past the end", 42, 1},       {"qcow2", "marked as corrupt", 79, 2},
        {"vdi", "block size", 0x178, 3},        {"vdi", "too small", 0x180, 1},
        {"vmdk", "copied as text", 75, '\n'},   {"vmdk", "grains", 26, 1},
        {"vpc", "lacks its signature", 512, 0},
    };
    free(make_source());
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        make_image(cases[i].options);
        patch("image", cases[i].offset, &cases[i].value, 1);
        assert_refused("image", ERR_DAMAGED_IMAGE, cases[i].words);
    }
    for (const struct variant *variant = variants; variant < variants_end; variant++) {
        if (variant->format == BLOCK_RAW || strstr(variant->options, "on,subformat=fixed"))
            continue; /* without its footer, such a VHD is a raw disk */
        make_image(variant->options);
        images_run("truncate -s $(($(stat -c %%s image) * 2 / 3)) image");
        assert_refused("image", ERR_DAMAGED_IMAGE, "cut short");
    }
}

/* The sanitizers judge: whatever the bytes, reading stays in bounds and ends with an answer. */
static void scrambled_images_fail_cleanly(void **state)
{
    (void)state;
    unsigned seed = 11, refused = 0, accepted = 0;
    uint8_t *contents = images_make_contents(SIZE, 3), bytes[4096];
    images_store("source", contents, 600 << 10);
    for (const struct variant *variant = variants; variant < variants_end; variant++) {
        make_image(variant->options);
        struct drive *original = images_load("image", 1);
        struct block_layer layer = {images_open("image"), variant->format};
        for (int round = 0; round < 100; round++) {
            struct error error;
            struct block_description description;
            size_t at = rand_r(&seed) % (round % 2 ? original->size : 600);
            while (round % 2 && at + 1 < original->size && !original->bytes[at])
                at++; /* the start of some table */
            at = min_u64(at + rand_r(&seed) % 8, original->size - 1);
            patch("image", at, &(uint8_t){rand_r(&seed)}, 1);
            bool ok = block_layer_describe(layer, &description, &error);
            for (uint64_t offset = 0; ok && offset < 600 << 10; offset += 300 << 10)
                ok = block_chain_read(&layer, 1, offset, bytes, sizeof bytes, &error);
            if (!ok && error.code != ERR_DAMAGED_IMAGE)
                assert_int_equal(error.code, ERR_UNSUPPORTED_IMAGE);
            *(ok ? &accepted : &refused) += 1;
            patch("image", at, original->bytes + at, 1);
        }
        descriptor_close(layer.file);
        drive_destroy(original);
    }
    assert_true(refused > 20 && accepted > 20);
    free(contents);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_reads_right_on_4k_storage),
        cmocka_unit_test(large_sparse_images_convert_to_small_equal_files),
        cmocka_unit_test(chains_show_the_newest_data_and_zero_clusters),
        cmocka_unit_test(a_vmdk_stream_may_keep_its_header_in_the_footer),
        cmocka_unit_test(unsupported_features_are_named),
        cmocka_unit_test(the_newer_intact_header_of_a_vhdx_counts),
        cmocka_unit_test(damage_is_named),
        cmocka_unit_test(scrambled_images_fail_cleanly),
    };
    return cmocka_run_group_tests(tests, images_set_up, images_tear_down);
}
