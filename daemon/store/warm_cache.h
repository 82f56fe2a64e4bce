/* Checkpoints of machines that have just booted, each in a folder warm/KEY. The cache is bounded,
 * and may be deleted at any time: VMs have links of their own to what they use. */
#pragma once

#include "daemon/service/service.h"

struct warm_key {
    char text[33];
};

bool warm_cache_is_on(const struct service *service);

/* Links an entry's files into a VM's folder and returns its checkpoint; NULL if there is none. */
json_t *warm_cache_link(struct service *service, const char *key, const char *folder);

/* `checkpoint` has one overlay and its checksums, and is changed. Replaces an entry with that key,
 * and drops those that were used longest ago if the cache is then too large. */
bool warm_cache_store(struct service *service, const char *key, json_t *checkpoint,
                      const char *folder, struct error *error);
void warm_cache_drop(struct service *service, const char *key);

/* With the images' lock held. */
void warm_cache_forget_image(struct service *service, const char *image);
