#include "tests/unit/support/temporary.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

uv_file temporary_file(const void *bytes, size_t size)
{
    char path[1024];
    size_t length = sizeof path - 32;
    assert_int_equal(uv_os_tmpdir(path, &length), 0);
    snprintf(path + length, 32, "/berth-test-XXXXXX");
    uv_fs_t create, remove;
    uv_file file = uv_fs_mkstemp(NULL, &create, path, NULL);
    assert_true(file >= 0);
    uv_fs_unlink(NULL, &remove, create.path, NULL);
    uv_fs_req_cleanup(&remove);
    uv_fs_req_cleanup(&create);
    assert_true(descriptor_write(file, bytes, size, 0, "", &(struct error){0}));
    return file;
}

void temporary_resize(uv_file file, uint64_t size)
{
    uv_fs_t request;
    assert_int_equal(uv_fs_ftruncate(NULL, &request, file, (int64_t)size, NULL), 0);
    uv_fs_req_cleanup(&request);
}

void temporary_flip_bit(uv_file file, uint64_t offset, unsigned bit)
{
    struct error error;
    uint8_t byte;
    assert_true(descriptor_read(file, &byte, 1, offset, "", &error));
    byte ^= 1 << bit;
    assert_true(descriptor_write(file, &byte, 1, offset, "", &error));
}
