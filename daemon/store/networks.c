#include "daemon/store/networks.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/service/fields.h"
#include "daemon/service/json_file.h"
#include "devices/net/policy.h"

#define SUBNET_SUFFIX "/24"

/* From 10.201.0.0 on, which Docker, Podman and Kubernetes leave alone by default. */
enum { NETWORKS_MAX = 4096, FIRST_SECOND_BYTE = 201 };

static struct path networks_path(const struct service *service)
{
    return path_join(service->folder.text, "networks.json");
}

json_t *networks_load(struct service *service, struct error *error)
{
    struct path path = networks_path(service);
    if (!file_exists(path.text))
        return json_object();
    json_t *file = json_file_read(path.text, error);
    json_t *networks = json_object_get(file, "networks");
    if (file && !json_is_object(networks))
        error_set(error, ERR_DAMAGED_RECORD, "%s is damaged: it has no networks", path.text);
    networks = json_is_object(networks) ? json_incref(networks) : NULL;
    json_decref(file);
    return networks;
}

static bool networks_save(struct service *service, json_t *networks, struct error *error)
{
    json_t *file = json_pack("{sO}", "networks", networks);
    bool ok = json_file_write(networks_path(service).text, file, error);
    json_decref(file);
    return ok;
}

static bool subnet_parse(struct member_address *subnet, const char *text)
{
    char address[INET_ADDRSTRLEN];
    size_t length = strcspn(text, "/");
    snprintf(address, sizeof address, "%.*s", (int)length, text);
    return length < sizeof address && !strcmp(text + length, SUBNET_SUFFIX) &&
           member_parse(subnet, address) && !subnet->bytes[MEMBER_HOST_BYTE];
}

bool networks_find(json_t *networks, const char *name, struct member_address *subnet,
                   struct error *error)
{
    return subnet_parse(subnet, text_member(networks, name, "")) ||
           error_set(error, ERR_NETWORK_NOT_FOUND,
                     "there is no network named %s; `berth network create %s` makes it", name,
                     name);
}

/* The names of the networks, by their subnets. */
static json_t *owners_of(json_t *networks)
{
    json_t *owners = json_object(), *subnet;
    const char *name;
    json_object_foreach (networks, name, subnet)
        json_object_set_new(owners, json_string_value(subnet) ?: "", json_string(name));
    return owners;
}

static json_t *subnet_choose(json_t *owners)
{
    for (unsigned index = 0;; index++) {
        json_t *subnet =
            json_sprintf("10.%u.%u.0" SUBNET_SUFFIX, FIRST_SECOND_BYTE + index / 256, index % 256);
        if (!json_object_get(owners, json_string_value(subnet)))
            return subnet;
        json_decref(subnet);
    }
}

/* The subnet must be private, as a public one would hide a part of the Internet from the
 * members. */
static bool subnet_check(json_t *owners, const char *text, struct error *error)
{
    static const struct member_address nats = {{POLICY_NETWORK_IPV4}};
    struct member_address subnet = {0};
    bool is_valid = subnet_parse(&subnet, text) && !members_share_network(&subnet, &nats);
    struct address first = address_of(PACKET_IPV4, subnet.bytes);
    if (!is_valid || !address_is_private(&first))
        return error_set(error, ERR_INVALID_FIELD,
                         "subnet must be a private /24 such as 172.30.5.0/24, and not the NAT's "
                         "10.0.2.0/24");
    return !json_object_get(owners, text) ||
           error_set(error, ERR_NETWORK_EXISTS, "the network %s has the subnet %s; choose another",
                     text_member(owners, text, ""), text);
}

/* Names must differ by more than letter case, because guests look up NAME.NETWORK in any case. */
static bool name_is_free(json_t *networks, const char *name, struct error *error)
{
    if (!name_check("network name", name, error))
        return false;
    for (void *at = json_object_iter(networks); at; at = json_object_iter_next(networks, at))
        if (!strcasecmp(json_object_iter_key(at), name))
            return error_set(error, ERR_NETWORK_EXISTS,
                             "a network named %s exists; choose another name or remove it",
                             json_object_iter_key(at));
    return json_object_size(networks) < NETWORKS_MAX ||
           error_set(error, ERR_HOST_FULL, "there are %d networks already; remove some",
                     NETWORKS_MAX);
}

bool networks_add(struct service *service, const char *name, const char *subnet,
                  struct error *error)
{
    json_t *networks = networks_load(service, error), *owners = owners_of(networks);
    bool ok = networks && name_is_free(networks, name, error) &&
              (!subnet || subnet_check(owners, subnet, error));
    if (ok) {
        json_object_set_new(networks, name, subnet ? json_string(subnet) : subnet_choose(owners));
        ok = networks_save(service, networks, error);
    }
    json_decref(owners);
    json_decref(networks);
    return ok;
}

bool networks_drop(struct service *service, const char *name, struct error *error)
{
    json_t *networks = networks_load(service, error);
    if (!networks)
        return false;
    bool ok = json_object_del(networks, name) == 0
                  ? networks_save(service, networks, error)
                  : error_set(error, ERR_NETWORK_NOT_FOUND,
                              "there is no network named %s; `berth network ls` lists them", name);
    json_decref(networks);
    return ok;
}
