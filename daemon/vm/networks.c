#include "daemon/vm/networks.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/network.h"
#include "daemon/store/networks.h"
#include "daemon/vm/internal.h"

const char *vm_address_in(const struct vm *vm, const char *network)
{
    bool is_member = settings_find_join(record_settings(vm->record), network);
    return is_member ? record_address(vm->record, network) : NULL;
}

static json_t *description_make(struct service *service, const char *name, json_t *subnet)
{
    json_t *members = json_array();
    service_lock(service);
    for (const struct vm *vm = service->vms; vm; vm = vm->next)
        if (vm_address_in(vm, name))
            json_array_append_new(
                members, json_pack("{ss ss}", "vm", vm->name, "address", vm_address_in(vm, name)));
    service_unlock(service);
    return json_pack("{ss sO so}", "name", name, "subnet", subnet, "members", members);
}

static json_t *networks_read(struct service *service, struct error *error)
{
    uv_mutex_lock(&service->networks.lock);
    json_t *networks = networks_load(service, error);
    uv_mutex_unlock(&service->networks.lock);
    return networks;
}

json_t *network_describe(struct service *service, const char *name, struct error *error)
{
    json_t *networks =
        name_check("network name", name, error) ? networks_read(service, error) : NULL;
    json_t *description = NULL;
    if (networks && networks_find(networks, name, &(struct member_address){0}, error))
        description = description_make(service, name, json_object_get(networks, name));
    json_decref(networks);
    return description;
}

json_t *networks_describe(struct service *service, struct error *error)
{
    json_t *networks = networks_read(service, error), *subnet;
    json_t *descriptions = networks ? json_array() : NULL;
    const char *name;
    json_object_foreach (networks, name, subnet)
        json_array_append_new(descriptions, description_make(service, name, subnet));
    json_decref(networks);
    return descriptions;
}

json_t *network_create(struct service *service, const char *name, const char *subnet,
                       struct error *error)
{
    uv_mutex_lock(&service->networks.lock);
    bool ok = networks_add(service, name, subnet, error);
    uv_mutex_unlock(&service->networks.lock);
    return ok ? network_describe(service, name, error) : NULL;
}

static bool network_is_unused(struct service *service, const char *name, struct error *error)
{
    service_lock(service);
    const struct vm *vm = service->vms;
    while (vm && !settings_find_join(record_settings(vm->record), name) &&
           !settings_find_join(vm->pending_settings, name))
        vm = vm->next;
    if (vm)
        error_set(error, ERR_NETWORK_IN_USE,
                  "VM %s is on the network %s; remove the VM, or `berth set` its --join", vm->name,
                  name);
    service_unlock(service);
    return !vm;
}

bool network_remove(struct service *service, const char *name, struct error *error)
{
    if (!name_check("network name", name, error))
        return false;
    uv_mutex_lock(&service->networks.lock);
    bool ok = network_is_unused(service, name, error) && networks_drop(service, name, error);
    uv_mutex_unlock(&service->networks.lock);
    return ok;
}

/* Takes the address after the highest in use, so that a removed VM's address is not reused while
 * its peers still have connections and cached names for it. */
static bool address_choose(struct service *service, const char *network,
                           struct member_address *address, struct error *error)
{
    bool is_taken[256] = {0};
    unsigned highest = MEMBER_FIRST - 1;
    service_lock(service);
    for (const struct vm *vm = service->vms; vm; vm = vm->next) {
        struct member_address taken;
        if (!member_parse(&taken, record_address(vm->record, network) ?: ""))
            continue;
        uint8_t host = taken.bytes[MEMBER_HOST_BYTE];
        is_taken[host] = true;
        highest = host > highest ? host : highest;
    }
    service_unlock(service);
    unsigned host = highest < MEMBER_LAST ? highest + 1 : MEMBER_FIRST;
    while (host <= MEMBER_LAST && is_taken[host])
        host++;
    address->bytes[MEMBER_HOST_BYTE] = (uint8_t)host;
    return host <= MEMBER_LAST ||
           error_set(error, ERR_HOST_FULL, "the network %s has %d members, which is the most",
                     network, MEMBER_LAST - MEMBER_FIRST + 1);
}

static bool address_assign(struct service *service, json_t *networks, json_t *record,
                           const char *network, struct error *error)
{
    struct member_address address, earlier;
    if (!networks_find(networks, network, &address, error))
        return false;
    if (member_parse(&earlier, record_address(record, network) ?: "") &&
        members_share_network(&earlier, &address))
        return true;
    if (!address_choose(service, network, &address, error))
        return false;
    record_set_address(record, network, member_print(&address).text);
    return true;
}

bool addresses_assign(struct service *service, json_t *record, json_t *settings,
                      struct error *error)
{
    json_t *networks = networks_load(service, error);
    bool ok = networks != NULL;
    const char *network;
    for (size_t i = 0; ok && (network = settings_network_at(settings, i)); i++)
        ok = address_assign(service, networks, record, network, error);
    json_decref(networks);
    return ok;
}

bool vm_assign_addresses(struct vm *vm, json_t *settings, struct error *error)
{
    if (!settings_have_join(settings))
        return true;
    json_t *draft = vm_draft(vm);
    uv_mutex_lock(&vm->service->networks.lock);
    bool ok = addresses_assign(vm->service, draft, settings, error) &&
              vm_commit(vm, json_incref(draft), error);
    uv_mutex_unlock(&vm->service->networks.lock);
    json_decref(draft);
    return ok;
}
