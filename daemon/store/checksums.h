/* The checksums that a record keeps of its frozen files. Saved states carry their own. */
#pragma once

#include <jansson.h>

#include "common/yield.h"

/* Gives each frozen file that lacks one a checksum, or an identity if it is a user's. Forgets the
 * checksums of files that have gone. */
bool record_seal(json_t *record, const char *folder, yield_count *waiters, struct error *error);

bool record_lacks_checksums(json_t *record);

/* By name, the checksums that the record lacks and that `other` has for the very same files. */
json_t *record_find_checksums(json_t *record, const char *folder, json_t *other,
                              const char *other_folder);
void record_add_checksums(json_t *record, json_t *sums);

/* For an import: computes the checksums of the files under every checkpoint. */
bool record_seal_base(json_t *record, const char *folder, struct error *error);

/* Forgets the checksum of a layer that a merge is about to write. */
void record_unseal(json_t *record, const char *name);

/* Reads a layer through, and compares it with its checksum if it has one. */
bool record_check_layer(json_t *record, const char *folder, const char *name, yield_count *waiters,
                        struct error *error);

/* The same for each of the `names`, but only those that are not listed as verified are read. */
bool record_check_changed_layers(json_t *record, const char *folder, json_t *names,
                                 struct error *error);

/* Whether two VMs have a frozen layer in common. Without checksums, its name has to do. */
bool records_share_layers(json_t *one, json_t *other);

/* Whether the guest or its next boot may change that file. */
bool record_may_write(json_t *record, const char *name);
