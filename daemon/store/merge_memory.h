/* Frees the pages that only removed snapshots used. The record lists those snapshots' memory layers
 * as unreferenced. Where enough of one is dead, the rest is copied into a new layer and each state
 * that needs it is written anew. One change of the record then puts them all to use. */
#pragma once

#include <jansson.h>

#include "common/error.h"

bool record_has_unreferenced_memory(json_t *record);
bool record_merge_memory(json_t *draft, const char *folder, struct error *error);
