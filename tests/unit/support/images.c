#include "tests/unit/support/images.h"

#include <stdio.h>

#include "devices/bytes.h"
#include "host/descriptor.h"

int images_shell(const char *format, ...)
{
    char command[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    int status = system(command);
    return status & 0xff ? -1 : status >> 8;
}

int images_set_up(void **state)
{
    char path[512];
    size_t length = sizeof path - 32;
    if (uv_os_tmpdir(path, &length) != 0)
        return -1;
    snprintf(path + length, 32, "/berth-images-XXXXXX");
    uv_fs_t request;
    int status = uv_fs_mkdtemp(NULL, &request, path, NULL) ?: uv_chdir(request.path);
    *state = status ? NULL : strdup(request.path);
    uv_fs_req_cleanup(&request);
    return status;
}

int images_tear_down(void **state)
{
    if (!*state)
        return 0;
    int status = uv_os_setenv("IMAGES", *state) ?: images_shell("rm -r -- \"$IMAGES\"");
    free(*state);
    return status;
}

uv_file images_open(const char *name)
{
    uv_fs_t request;
    uv_file file = uv_fs_open(NULL, &request, name, UV_FS_O_RDWR | UV_FS_O_CREAT, 0600, NULL);
    uv_fs_req_cleanup(&request);
    assert_true(file >= 0);
    return file;
}

void images_store(const char *name, const void *bytes, size_t size)
{
    struct error error;
    uv_fs_t request;
    uv_fs_unlink(NULL, &request, name, NULL); /* ext4 would write a truncated file out on close */
    uv_fs_req_cleanup(&request);
    uv_file file = images_open(name);
    assert_done(descriptor_write(file, bytes, size, 0, name, &error), error);
    descriptor_close(file);
}

struct drive *images_load(const char *name, uint32_t alignment)
{
    struct error error;
    uint64_t size = 0;
    uv_file file = images_open(name);
    assert_done(descriptor_size(file, &size, name, &error), error);
    void *bytes = malloc(size + 1);
    assert_done(descriptor_read(file, bytes, size, 0, name, &error), error);
    descriptor_close(file);
    struct drive *drive = drive_create(bytes, size, alignment);
    free(bytes);
    return drive;
}

uint8_t *images_make_contents(size_t size, unsigned seed)
{
    uint8_t *bytes = calloc(1, size);
    for (size_t at = 0; at < size;) {
        seed = seed * 1103515245 + 12345;
        unsigned kind = (seed >> 8) % 3;
        size_t end = min_u64(size, at + 1 + (seed >> 12) % (kind ? size / 16 : size / 4));
        for (; at < end; at++)
            bytes[at] = kind == 0 ? 0 : kind == 1 ? at / 509 : (seed = seed * 69069 + 1) >> 24;
    }
    return bytes;
}

void images_assert_contents(struct block_image *image, const uint8_t *expected, size_t size)
{
    struct error error;
    uint8_t *bytes = malloc(size);
    memset(bytes, 0xee, size);
    assert_done(block_image_read(image, 0, BLOCK_DATA(bytes, size), &error), error);
    for (size_t at = 0; at < size; at += BLOCK_SECTOR_SIZE)
        if (memcmp(bytes + at, expected + at, min_u64(size - at, BLOCK_SECTOR_SIZE)) != 0)
            fail_msg("the sector at byte %zu differs", at);
    free(bytes);
}
