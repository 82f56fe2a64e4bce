/* Makes a copy of a VM's disk fit to be shared: without the VM's identity and its deleted files. */
#pragma once

#include <jansson.h>

#include "devices/block/format.h"

/* Changes the disk in place. Adds a sentence to `warnings` for each part that has to stay as it
 * is, such as one that is encrypted. Fails if a file system is damaged. */
bool sysprep_run(struct block_layer disk, json_t *warnings, struct error *error);
