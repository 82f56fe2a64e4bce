/* An archive's manifest: the VM's name, its record, and the list of the files that follow. */
#pragma once

#include "daemon/store/chain.h"

const char *manifest_name(json_t *manifest);
json_t *manifest_files(json_t *manifest);

/* The id that the VM had, unchecked. */
const char *manifest_id(json_t *manifest);

/* The manifest of a VM that has only raw disks, and perhaps UEFI's variables. `boot` and
 * `variables` are names of files, or NULL. So is the `file` of each of the settings' disks. */
json_t *manifest_create(const char *name, const char *id, json_t *settings, const char *boot,
                        const char *variables);

struct manifest_import {
    const char *folder; /* where the VM will be */
    /* Both return new settings, or NULL. `check` gets those of one checkpoint, in which the paths
     * of disks and kernels have been replaced. `of_snapshot` picks those that a snapshot keeps. */
    json_t *(*check)(const void *context, json_t *given, struct error *error);
    json_t *(*of_snapshot)(json_t *settings);
    const void *context;
};

/* The manifest is untrusted. This builds a new record from what is known and allowed, which names
 * no file but those that the manifest lists and no path outside the folder. NULL on failure. */
json_t *manifest_to_record(json_t *manifest, const struct manifest_import *import,
                           struct error *error);

/* An archive needs nothing from the host that made it: every file of the user's that the VM stands
 * on goes along, as one of its own. Start with a zeroed one, and close it even after a failure. */
struct manifest_export {
    json_t *manifest;
    json_t *sources;                        /* for each copy's name, the path of the user's file */
    struct chain chains[MACHINE_MAX_DISKS]; /* hold the locks on disks that are written in place */
    unsigned chain_count;
};

/* `current` is a checkpoint of the VM's current state, and is changed. Checks every file first. */
bool manifest_export_open(struct manifest_export *export, const char *name, json_t *record,
                          json_t *current, const char *folder, struct error *error);

/* Where one of the manifest's files is read from. */
struct path manifest_export_path(const struct manifest_export *export, const char *folder,
                                 const char *name);
void manifest_export_close(struct manifest_export *export);
