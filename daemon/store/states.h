/* A checkpoint's member `state`, {file, memory}: the names of a state file and its memory layers.
 */
#pragma once

#include "daemon/vm/vm.h"
#include "vmm/saved.h"

/* Also lists the files in `files`, to be closed even after a failure. */
bool state_open(const char *folder, json_t *state, struct machine_saved *saved,
                struct host_files *files, struct error *error);

bool state_describe(const char *folder, const char *file, struct saved_description *description,
                    struct error *error);

/* Those of the `candidates`, an array of names, that a state file needs; NULL if one is missing or
 * cut short. They are in the order of the description, which is filled in. */
json_t *state_find_layers(const char *folder, const char *file, json_t *candidates,
                          struct saved_description *description, struct error *error);

/* The quick checks: all but the contents of the memory. */
bool state_check_files(const char *folder, json_t *state, struct error *error);

/* During a turn. Has the worker write a state over the record's, which it descends from, and
 * returns it; or NULL. The caller fills in the request's overlays and flags. The state's
 * `pause_us` is the longest that the guest stood still. */
json_t *vm_write_state(struct vm *vm, struct machine_snapshot *request, struct error *error);
