/* The calls for named networks, and for a VM that is saved when it is idle. */
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "devices/net/nat.h"
#include "host/net.h"
#include "vmm/worker/calls.h"

#define NS_PER_MS UINT64_C(1000000)

static struct nat *nat_of(const struct worker_call *call)
{
    return machine_backends(call->worker->machine)->network.nat;
}

static bool address_take(const struct worker_call *call, json_t *object, const char *key,
                         struct member_address *address)
{
    return member_parse(address, text_member(object, key, "")) ||
           error_set(call->error, ERR_INVALID_REQUEST, "the request lacks an address");
}

/* Returns an array that the caller frees, or NULL. */
static struct member_name *names_take(const struct worker_call *call, json_t *list)
{
    struct member_name *names = calloc(json_array_size(list) + 1, sizeof *names);
    if (!names) {
        error_set(call->error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        snprintf(names[i].name, sizeof names[i].name, "%s", text_member(entry, "name", ""));
        if (!address_take(call, entry, "address", &names[i].address)) {
            free(names);
            return NULL;
        }
    }
    return names;
}

static json_t *links_list(const struct net_switch *members, struct member_address peer)
{
    json_t *linked = json_array();
    for (unsigned host = MEMBER_FIRST; host <= MEMBER_LAST; host++) {
        peer.bytes[MEMBER_HOST_BYTE] = (uint8_t)host;
        if (switch_has_link(members, &peer))
            json_array_append_new(linked, json_string(member_print(&peer).text));
    }
    return linked;
}

bool worker_call_members(struct worker_call *call)
{
    json_t *arguments = call->request->arguments, *list = json_object_get(arguments, "names");
    struct nat *nat = nat_of(call);
    struct member_address own;
    if (!address_take(call, arguments, "address", &own))
        return false;
    struct member_name *names = names_take(call, list);
    if (!names)
        return false;
    call->result = json_object();
    if (nat) {
        nat_begin(nat);
        if (switch_set_names(nat_switch(nat), &own, names, json_array_size(list)))
            json_object_set_new(call->result, "linked", links_list(nat_switch(nat), own));
        nat_end(nat);
    } else {
        free(names);
    }
    return true;
}

bool worker_call_link(struct worker_call *call)
{
    const struct host_files *files = &call->request->files;
    struct nat *nat = nat_of(call);
    struct member_address own, peer;
    if (!address_take(call, call->request->arguments, "address", &own) ||
        !address_take(call, call->request->arguments, "peer", &peer))
        return false;
    call->result = json_object();
    int socket = nat && files->count == 1 ? host_net_from_file(files->files[0]) : -1;
    if (socket >= 0) {
        nat_begin(nat);
        switch_link(nat_switch(nat), &own, &peer, socket);
        nat_end(nat);
    }
    return true;
}

static uint64_t idle_ms_of(struct worker *worker)
{
    uint64_t last_use_ns = backends_last_use(machine_backends(worker->machine));
    return worker->consoles.first ? 0 : (uv_hrtime() - last_use_ns) / NS_PER_MS;
}

bool worker_call_idle(struct worker_call *call)
{
    call->result = json_pack("{sI}", "idle_ms", (json_int_t)idle_ms_of(call->worker));
    return true;
}

static bool listeners_copy(const struct nat *nat, struct host_files *files, struct error *error)
{
    for (unsigned i = 0; nat && i < nat_published(nat)->count; i++) {
        const struct relay *relay = nat_published(nat)->list[i].relay;
        uv_file copy = relay && i < HOST_MAX_FILES ? host_net_to_file(relay_listener(relay)) : -1;
        if (copy < 0)
            return error_set(error, ERR_PORT_UNAVAILABLE, "a published port cannot be kept open");
        files->files[files->count++] = copy;
    }
    return true;
}

/* Pauses the guest if it is still idle. New connections then wait in the listening sockets'
 * backlogs, for this worker or the next. */
static bool guest_pause_if_idle(struct worker_call *call)
{
    struct machine *machine = call->worker->machine;
    struct nat *nat = nat_of(call);
    uint64_t idle_ms = (uint64_t)member_number(call->request->arguments, "idle_ms");
    bool is_idle =
        machine_status(machine)->reason == MACHINE_NO_REASON && idle_ms_of(call->worker) >= idle_ms;
    if (!is_idle || (nat && !nat_hold_callers(nat, uv_hrtime() - idle_ms * NS_PER_MS)))
        return error_set(call->error, ERR_WRONG_STATE, "the VM is not idle");
    return machine_pause(machine, MACHINE_SAVED, call->error);
}

bool worker_call_doze(struct worker_call *call)
{
    struct host_files listeners = {0};
    bool ok = listeners_copy(nat_of(call), &listeners, call->error) && guest_pause_if_idle(call);
    if (ok)
        worker_reply_with_files(call, json_object(), &listeners);
    host_files_close(&listeners);
    return ok;
}
