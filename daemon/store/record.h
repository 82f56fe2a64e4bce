/* A VM's record. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

const char *record_id(json_t *record);
json_t *record_settings(json_t *record);

/* Whether the VM is a copy whose guest is yet to get an identity of its own. */
bool record_needs_identity(json_t *record);

/* What lies under the boot disk of a VM whose folder has links to a stored image's files. */
json_t *base_of_image(const char *folder, const char *format, json_t *append, json_t *checksums);
