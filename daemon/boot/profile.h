/* What a VM's profile means for its other settings. */
#pragma once

#include "vmm/config.h"

enum profile profile_of(const json_t *settings);

/* For a new VM: the defaults that depend on the profile, added to what the user gave. */
void profile_add_defaults(json_t *given);

/* Gives a new VM a keyboard if it will have a screen. Existing VMs keep the devices that their
 * guests know. */
void profile_add_keyboard(json_t *settings, bool image_has_kernel);

/* Refuses what the profile's system has no driver for, and fills in the profile's part. */
bool profile_configure(json_t *settings, struct machine_config *config, struct error *error);
