/* VMs and images in registries, which commands name as oci://HOST/REPOSITORY:TAG. */
#pragma once

#include "cli/command.h"

/* What follows oci://, or NULL if the text does not start so. */
const char *artifact_reference(const char *text);

/* The API's `source` or `target`, with the user's credentials; or NULL. */
json_t *artifact_location(const struct client *client, const char *reference, struct error *error);

/* Sets `is_vm`. Fails with ERR_UNKNOWN_IMAGE if nothing is there. */
bool artifact_inspect(struct client *client, json_t *location, bool *is_vm, struct error *error);

/* `path` is a route that takes a `target`. Returns its reply, or NULL. */
json_t *artifact_push(struct client *client, struct path path, json_t *location, bool with_memory,
                      struct error *error);

command_runner run_vm_push, run_vm_pull;
