/* The settings of a VM's network: its ports, its outward rules and the networks that it joins. */
#pragma once

#include "daemon/service/fields.h"
#include "vmm/config.h"

/* Members of the settings `publish` and `join`. */
extern const struct field publish_fields[], join_fields[];

/* Checks the settings, and fills in their part of `backends`, but for the named networks. */
bool network_configure(json_t *settings, struct machine_backends *backends, struct error *error);

/* Adds the named networks, with the addresses that the record has. */
void network_configure_addresses(json_t *settings, json_t *record,
                                 struct machine_backends *backends);

bool settings_have_join(json_t *settings);

/* The name of the network in that entry of `join`, or NULL past the last. */
const char *settings_network_at(json_t *settings, size_t index);

/* The entry of `join` for that network, or NULL. */
json_t *settings_find_join(json_t *settings, const char *network);

/* The setting `publish` with the host's actual ports, which are in the array `bound`; or NULL. */
json_t *network_describe_ports(json_t *settings, json_t *bound);

/* The VM's addresses in the networks that it has joined, or NULL if there are none. */
json_t *network_describe_addresses(json_t *settings, json_t *record);
