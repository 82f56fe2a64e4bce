/* Checkpoints of machines that have just booted, each in a folder warm/KEY. The cache is bounded,
 * and may be deleted at any time: VMs have links of their own to what they use. */
#pragma once

#include "daemon/service/service.h"

bool warm_cache_is_on(const struct service *service);

/* Links an entry's files into an unused VM's folder, and makes the draft of its record that of a
 * saved copy. False if there is no such entry. */
bool warm_cache_adopt(struct service *service, const char *key, json_t *draft, const char *folder);

/* `checkpoint` is the record's latest, has one overlay, and is changed. This replaces an entry with
 * that key, and drops those that were used longest ago if the cache is then too large. */
bool warm_cache_store(struct service *service, const char *key, json_t *record, json_t *checkpoint,
                      const char *folder, struct error *error);
void warm_cache_clear(struct service *service);
void warm_cache_drop(struct service *service, const char *key);

/* With the store's lock held. */
void warm_cache_forget_image(struct service *service, const char *image);
