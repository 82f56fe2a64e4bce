#include "vmm/network.h"

#include <string.h>

#include "devices/net/nat.h"

_Static_assert(MACHINE_MAX_FORWARDS <= FORWARDS_MAX &&
                   (int)MACHINE_MAX_NETWORKS <= (int)MEMBER_NETWORKS_MAX &&
                   sizeof((struct machine_forward *)0)->host_address == FORWARD_ADDRESS_SIZE &&
                   sizeof((struct machine_membership *)0)->network == MEMBER_NAME_SIZE,
               "the NAT holds all that a machine may have");

static void on_refusal(void *context)
{
    struct network *network = context;
    network->has_new_refusals = true;
    uv_async_send(network->wake);
}

bool network_open(struct network *network, const struct machine_backends *config,
                  struct error *error)
{
    network->nat = nat_create(&dns_host_resolver, error);
    if (!network->nat)
        return false;
    nat_begin(network->nat);
    nat_refusals(network->nat)->on_listed = on_refusal;
    nat_refusals(network->nat)->context = network;
    nat_end(network->nat);
    nat_hold_callers(network->nat, UINT64_MAX);
    return network_change(network, config, error);
}

static bool ports_publish(struct nat *nat, const struct machine_backends *config,
                          struct error *error)
{
    struct forwards forwards;
    forwards.count = config->forward_count;
    for (unsigned i = 0; i < config->forward_count; i++) {
        const struct machine_forward *wanted = &config->forwards[i];
        forwards.list[i] = (struct forward){
            .udp = wanted->udp,
            .host_port = (uint16_t)wanted->host_port,
            .guest_port = (uint16_t)wanted->guest_port,
            .is_lent = config->lends_ports,
            .adopted = wanted->listener == MACHINE_NO_FILE ? NULL : &wanted->listener};
        memcpy(forwards.list[i].host_address, wanted->host_address, sizeof wanted->host_address);
    }
    return nat_publish(nat, &forwards, error);
}

static bool access_set(const struct network *network, const struct machine_backends *config,
                       struct error *error)
{
    uint16_t ports[MACHINE_MAX_HOST_PORTS];
    for (unsigned i = 0; i < config->host_port_count; i++)
        ports[i] = (uint16_t)config->host_ports[i];
    struct nat_access access = {!config->network, config->rules, ports, config->host_port_count,
                                network->guest_memory};
    return nat_set_access(network->nat, &access, error);
}

static bool networks_join(struct nat *nat, const struct machine_backends *config,
                          struct error *error)
{
    struct membership memberships[MACHINE_MAX_NETWORKS];
    for (unsigned i = 0; i < config->membership_count; i++) {
        const struct machine_membership *wanted = &config->memberships[i];
        memcpy(memberships[i].network, wanted->network, sizeof wanted->network);
        if (!member_parse(&memberships[i].address, wanted->address))
            return error_set(error, ERR_INVALID_CONFIG, "\"%s\" is no address", wanted->address);
    }
    nat_begin(nat);
    bool ok = switch_join(nat_switch(nat), memberships, config->membership_count);
    nat_end(nat);
    return ok || error_set(error, ERR_OUT_OF_MEMORY, "out of memory for a named network");
}

/* Only publishing is likely to fail, so it comes before anything else has changed. */
bool network_change(struct network *network, const struct machine_backends *config,
                    struct error *error)
{
    if (!network->nat && config->membership_count)
        return error_set(error, ERR_WRONG_STATE,
                         "the guest was started without a network card; stop it, and then join");
    if (!network->nat)
        return true;
    if (!ports_publish(network->nat, config, error))
        return false;
    if (!access_set(network, config, error))
        return false;
    return networks_join(network->nat, config, error);
}

void network_resume(struct network *network)
{
    if (network->nat)
        nat_admit_callers(network->nat);
}

void network_close(struct network *network)
{
    if (network->nat)
        nat_destroy(network->nat);
    network->nat = NULL;
}

json_t *network_ports(const struct network *network)
{
    if (!network->nat)
        return NULL;
    const struct forwards *published = nat_published(network->nat);
    json_t *ports = json_array();
    for (unsigned i = 0; i < published->count; i++)
        json_array_append_new(ports, json_integer(published->list[i].bound_port));
    return ports;
}

static json_t *refusal_pack(const struct refusal *refusal)
{
    return json_pack("{ss ss ss* so* ss*}", "protocol", refusal->protocol, "cause", refusal->reason,
                     "address", *refusal->address ? refusal->address : NULL, "port",
                     refusal->port ? json_integer(refusal->port) : NULL, "name",
                     *refusal->name ? refusal->name : NULL);
}

json_t *network_refusals(const struct network *network)
{
    if (!network->nat)
        return NULL;
    nat_begin(network->nat);
    const struct refusals *refusals = nat_refusals(network->nat);
    uint64_t count = refusals->listed;
    json_t *latest = json_array();
    for (uint64_t i = count > REFUSALS_LISTED ? count - REFUSALS_LISTED : 0; i < count; i++)
        json_array_append_new(latest, refusal_pack(&refusals->latest[i % REFUSALS_LISTED]));
    nat_end(network->nat);
    return json_pack("{sI so}", "count", (json_int_t)count, "latest", latest);
}

void network_add_counters(const struct network *network, json_t *counters)
{
    if (!network->nat)
        return;
    nat_begin(network->nat);
    const struct refusals *refusals = nat_refusals(network->nat);
    json_object_update_new(counters,
                           json_pack("{si sI sI}", "net_connections",
                                     (int)nat_connection_count(network->nat),
                                     "net_refused_connections", (json_int_t)refusals->connections,
                                     "net_refused_names", (json_int_t)refusals->names));
    nat_end(network->nat);
}
