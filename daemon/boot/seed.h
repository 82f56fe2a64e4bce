/* The NoCloud seed: a small disk from which a guest's cloud-init takes its name, the user's data
 * and keys, and Berth's agent. */
#pragma once

#include "daemon/service/service.h"

enum { SEED_MAX_USER_DATA = 256 << 10 };

/* Checks the settings user_data, user_data_base64 and ssh_keys. */
bool seed_check(json_t *settings, struct error *error);

/* Refuses user data and keys that the guest on this boot disk is seen to ignore. */
struct chain;
bool seed_check_reader(json_t *settings, const struct chain *disk, bool boots_image_kernel,
                       struct error *error);

/* Finds out whether a root file system has cloud-init or another program that reads a seed. */
struct ext;
bool seed_find_reader(const struct ext *root, bool *is_found, struct error *error);

bool seed_is_wanted(json_t *settings, bool boots_from_disk);

bool seed_write(const struct service *service, const char *path, const char *name, const char *id,
                json_t *settings, bool has_gpu, struct error *error);
