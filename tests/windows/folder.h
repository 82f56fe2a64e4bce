/* Gives a test a folder of its own, as its state. Include it after cmocka.h. */
#pragma once

#include <stdlib.h>

#include "host/files.h"
#include "host/identity.h"

static int folder_make(void **state)
{
    struct path *folder = *state = malloc(sizeof *folder), base;
    uv_os_tmpdir(base.text, &(size_t){sizeof base.text});
    return !folder_create_unique(path_absolute(base.text).text, folder, &(struct error){0});
}

static int folder_drop(void **state)
{
    host_identity_assume(NULL);
    bool ok = file_remove(((struct path *)*state)->text, &(struct error){0});
    free(*state);
    return !ok;
}

#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, folder_make, folder_drop)
