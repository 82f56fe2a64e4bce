/* Image files in a folder of the test's own, which is its working folder, and qemu-img to judge. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "tests/unit/support/drive.h"

#include <cmocka.h>

/* cmocka group fixtures. */
int images_set_up(void **state);
int images_tear_down(void **state);

/* Runs a shell command and returns its status. */
int images_shell(const char *format, ...) __attribute__((format(gnu_printf, 1, 2)));
#define images_run(...) assert_int_equal(images_shell(__VA_ARGS__), 0)

#define assert_done(call, error)                                                                   \
    do {                                                                                           \
        if (!(call))                                                                               \
            fail_msg("%s", (error).message);                                                       \
    } while (0)

uv_file images_open(const char *name); /* for reading and writing; created if need be */
void images_store(const char *name, const void *bytes, size_t size);
struct drive *images_load(const char *name, uint32_t alignment);

/* Runs of zeros, of text that compresses and of noise, as on a real disk. Free it. */
uint8_t *images_make_contents(size_t size, unsigned seed);
void images_assert_contents(struct block_image *image, const uint8_t *expected, size_t size);
