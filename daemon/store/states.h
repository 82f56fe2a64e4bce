/* A checkpoint's saved state, {file, memory}: the names of a state file and its memory layers. */
#pragma once

#include <jansson.h>

#include "vmm/saved.h"

const char *state_file(json_t *state);
json_t *state_layers(json_t *state);

/* For the files that a worker has just written over `parent`, which may be NULL. `pause_us` is the
 * longest that the guest stood still. NULL on failure. */
json_t *state_create(const char *folder, const char *file, const char *memory, json_t *parent,
                     int64_t pause_us, struct error *error);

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

/* Reads one of the state's layers through. */
bool state_check_layer(const char *folder, json_t *state, const char *name, struct error *error);

/* Reads those of the state's layers that are not listed as verified. */
bool state_check_changed_layers(const char *folder, json_t *state, struct error *error);

/* Takes the state's layers off the list of verified files, once a worker has found damage in
 * one. */
void state_distrust(const char *folder, json_t *state);
