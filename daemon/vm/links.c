/* Gives each pair of a network's running members a socket between their workers. Traffic then needs
 * no daemon. Each pass asks the workers what they have, so it can be repeated after any failure. */
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/network.h"
#include "daemon/vm/internal.h"
#include "daemon/vm/networks.h"
#include "daemon/vm/poll.h"
#include "devices/net/member.h"
#include "host/net.h"
#include "vmm/worker/worker.h"

enum { RETRY_S = 10 };

struct running_member {
    struct vm *vm;
    struct address_text address;
    bool is_ready;    /* its worker has that address, and has answered */
    bool linked[256]; /* by the last byte of the peer's address */
    uint8_t host;     /* that byte of its own */
};

struct pass {
    const char *network;
    json_t *names;
    unsigned count;
    struct running_member members[MEMBER_LAST];
    bool has_failed;
};

static void name_add(struct pass *pass, const char *name, const char *address)
{
    json_array_append_new(pass->names, json_pack("{ss ss}", "name", name, "address", address));
}

/* A worker takes the first name that matches, so no alias hides a VM's own name. */
static void members_gather(struct service *service, struct pass *pass)
{
    for (struct vm *vm = service->vms; vm; vm = vm->next) {
        const char *address = vm_address_in(vm, pass->network);
        struct member_address parsed;
        if (!address || !member_parse(&parsed, address))
            continue;
        name_add(pass, vm->name, address);
        if (!(vm_state(vm) & VM_LIVE) || pass->count == MEMBER_LAST)
            continue;
        vm->references++;
        pass->members[pass->count++] = (struct running_member){
            vm, member_print(&parsed), .host = parsed.bytes[MEMBER_HOST_BYTE]};
    }
    for (const struct vm *vm = service->vms; vm; vm = vm->next) {
        const char *address = vm_address_in(vm, pass->network);
        json_t *join = settings_find_join(record_settings(vm->record), pass->network);
        json_t *aliases = json_object_get(join, "aliases");
        for (size_t i = 0; address && i < json_array_size(aliases); i++)
            name_add(pass, item_text(aliases, i), address);
    }
}

/* A member that fails is left out of the rest of the pass. */
static json_t *member_call(struct pass *pass, struct running_member *member, const char *call,
                           json_t *arguments, const struct host_files *files)
{
    struct error error;
    json_object_set_new(arguments, "address", json_string(member->address.text));
    json_t *reply = worker_call(member->vm->socket.text, call, arguments, files, &error);
    if (reply)
        return reply;
    member->is_ready = false;
    if (error.code != ERR_WORKER_GONE && vm_current_state(member->vm) & VM_LIVE) {
        error_log(&error, "VM %s is not yet linked to all of the network %s", member->vm->name,
                  pass->network);
        pass->has_failed = true;
    }
    return NULL;
}

static void member_inform(struct pass *pass, struct running_member *member)
{
    json_t *reply =
        member_call(pass, member, "members", json_pack("{sO}", "names", pass->names), NULL);
    json_t *linked = json_object_get(reply, "linked");
    member->is_ready = linked != NULL;
    struct member_address peer;
    for (size_t i = 0; i < json_array_size(linked); i++)
        if (member_parse(&peer, item_text(linked, i)))
            member->linked[peer.bytes[MEMBER_HOST_BYTE]] = true;
    json_decref(reply);
}

static void end_give(struct pass *pass, struct running_member *member,
                     const struct running_member *peer, uv_file end)
{
    struct host_files files = {1, {end}};
    json_decref(
        member_call(pass, member, "link", json_pack("{ss}", "peer", peer->address.text), &files));
    host_files_close(&files);
}

static void pair_link(struct pass *pass, struct running_member *one, struct running_member *other)
{
    if (!one->is_ready || !other->is_ready ||
        (one->linked[other->host] && other->linked[one->host]))
        return;
    uv_file ends[2];
    if (host_net_pair(ends) != 0) {
        pass->has_failed = true;
        return;
    }
    end_give(pass, one, other, ends[0]);
    end_give(pass, other, one, ends[1]);
}

/* Only one pass runs on a network at a time. Two at once could leave a pair of members with the
 * ends of different sockets. */
static void network_connect(struct service *service, const char *network)
{
    struct pass pass = {network, .names = json_array()};
    service_lock(service);
    while (json_object_get(service->networks.busy, network))
        service_wait(service, 0);
    json_object_set_new(service->networks.busy, network, json_true());
    json_object_del(service->networks.stale, network);
    members_gather(service, &pass);
    service_unlock(service);

    for (unsigned i = 0; i < pass.count; i++)
        member_inform(&pass, &pass.members[i]);
    for (unsigned i = 0; i < pass.count; i++)
        for (unsigned earlier = 0; earlier < i; earlier++)
            pair_link(&pass, &pass.members[earlier], &pass.members[i]);

    service_lock(service);
    json_object_del(service->networks.busy, network);
    if (pass.has_failed)
        json_object_set_new(service->networks.stale, network,
                            json_integer((json_int_t)deadline_after(RETRY_S)));
    service_notify(service);
    service_unlock(service);
    for (unsigned i = 0; i < pass.count; i++)
        vm_release(pass.members[i].vm);
    json_decref(pass.names);
}

void networks_connect(struct service *service, json_t *settings)
{
    const char *network;
    for (size_t i = 0; (network = settings_network_at(settings, i)); i++)
        network_connect(service, network);
}

void networks_mark_stale(struct service *service, json_t *settings)
{
    service_assert_locked(service);
    const char *network;
    for (size_t i = 0; (network = settings_network_at(settings, i)); i++)
        json_object_set_new(service->networks.stale, network, json_integer(0));
}

/* With the service's lock. Returns a new reference to the network's name, or NULL. */
static json_t *stale_find(struct service *service)
{
    const char *network;
    json_t *due;
    json_object_foreach (service->networks.stale, network, due)
        if ((uint64_t)json_integer_value(due) <= uv_hrtime())
            return json_string(network);
    return NULL;
}

static void stale_connect(void *argument)
{
    struct service *service = argument;
    service_lock(service);
    for (json_t *network; (network = stale_find(service)); json_decref(network)) {
        service_unlock(service);
        network_connect(service, json_string_value(network));
        service_lock(service);
    }
    service->networks.is_reconciling = false;
    service_unlock(service);
}

void networks_reconcile(struct service *service)
{
    service_lock(service);
    json_t *network = service->networks.is_reconciling ? NULL : stale_find(service);
    if (network)
        service->networks.is_reconciling = service_detach(service, stale_connect, service);
    service_unlock(service);
    json_decref(network);
}
