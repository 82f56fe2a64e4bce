/* What all ways of importing a VM share. */
#pragma once

#include "daemon/snapshots/snapshots.h"

struct import {
    struct service *service;
    const struct import_request *request;
    json_t *manifest;
    /* Puts the manifest's files into the folder, and ends with import_complete(). */
    bool (*fill)(const struct import *import, json_t *record, const char *folder,
                 struct error *error);
    void *source;
};

/* Returns the new VM, to release, or NULL. */
struct vm *vm_unpack(const struct import *import, struct error *error);

/* Checks the files against the record. */
bool import_complete(const struct import *import, json_t *record, const char *folder,
                     struct error *error);
