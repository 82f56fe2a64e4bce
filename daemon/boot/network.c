#include "daemon/boot/network.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/record.h"
#include "devices/net/member.h"
#include "devices/net/rule.h"

/* With idle_save, the sockets of the published ports go to a worker in one message, along with its
 * disks and shares. That limits their number. */
enum { LENT_PORTS_MAX = 64, ALIASES_MAX = 16 };

const struct field publish_fields[] = {
    {"protocol", FIELD_CHOICE, .choices = "tcp, udp", .fallback = "\"tcp\""},
    {"host_address", FIELD_TEXT, .max = 64, .fallback = "\"127.0.0.1\""},
    {"host_port", FIELD_INTEGER, .max = 65535, .fallback = "0"},
    {"guest_port", FIELD_INTEGER, .min = 1, .max = 65535, .required = true},
    {"granted", FIELD_BOOLEAN, .traits = 0},
    {0},
};

const struct field join_fields[] = {
    {"network", FIELD_NAME, .required = true},
    {"aliases", FIELD_NAME, .list = ALIASES_MAX},
    {0},
};

static bool forward_configure(json_t *given, struct machine_forward *forward, struct error *error)
{
    const char *address = text_member(given, "host_address", "");
    if (!address_parse(&(struct address){0}, address))
        return error_set(error, ERR_INVALID_FIELD,
                         "publish: host_address must be an IPv4 or IPv6 address, not \"%s\"",
                         address);
    *forward = (struct machine_forward){.udp = !strcmp(text_member(given, "protocol", ""), "udp"),
                                        .host_port = (unsigned)member_number(given, "host_port"),
                                        .guest_port = (unsigned)member_number(given, "guest_port"),
                                        .listener = MACHINE_NO_FILE};
    snprintf(forward->host_address, sizeof forward->host_address, "%s", address);
    return true;
}

static bool ports_configure(json_t *settings, struct machine_backends *backends,
                            struct error *error)
{
    json_t *forwards = json_object_get(settings, "publish");
    json_t *host_ports = json_object_get(settings, "allow_host");
    backends->forward_count = (unsigned)json_array_size(forwards);
    backends->host_port_count = (unsigned)json_array_size(host_ports);
    backends->lends_ports = member_number(settings, "idle_save") != 0;
    if (backends->lends_ports && backends->forward_count > LENT_PORTS_MAX)
        return error_set(error, ERR_INVALID_FIELD,
                         "a VM with idle_save can publish %d ports at most", LENT_PORTS_MAX);
    for (unsigned i = 0; i < backends->host_port_count; i++)
        backends->host_ports[i] = (unsigned)json_integer_value(json_array_get(host_ports, i));
    for (unsigned i = 0; i < backends->forward_count; i++)
        if (!forward_configure(json_array_get(forwards, i), &backends->forwards[i], error))
            return false;
    return true;
}

static bool rules_configure(json_t *rules, struct machine_backends *backends, struct error *error)
{
    size_t used = 0;
    backends->rules[0] = '\0';
    for (size_t i = 0; i < json_array_size(rules); i++) {
        if (!rule_parse(&(struct rule){0}, item_text(rules, i), error))
            return error_prefix(error, "allow_net");
        used += (size_t)snprintf(backends->rules + used, sizeof backends->rules - used, "%s%s",
                                 i ? " " : "", item_text(rules, i));
        if (used >= sizeof backends->rules)
            return error_set(error, ERR_INVALID_FIELD, "allow_net may have %d bytes in all",
                             MACHINE_MAX_RULES_TEXT - 1);
    }
    return true;
}

bool settings_have_join(json_t *settings)
{
    return json_array_size(json_object_get(settings, "join")) != 0;
}

const char *settings_network_at(json_t *settings, size_t index)
{
    json_t *join = json_array_get(json_object_get(settings, "join"), index);
    return join ? text_member(join, "network", "") : NULL;
}

json_t *settings_find_join(json_t *settings, const char *network)
{
    json_t *joins = json_object_get(settings, "join");
    for (size_t i = 0; i < json_array_size(joins); i++)
        if (!strcmp(text_member(json_array_get(joins, i), "network", ""), network))
            return json_array_get(joins, i);
    return NULL;
}

static bool joins_check(json_t *settings, struct error *error)
{
    json_t *joins = json_object_get(settings, "join");
    for (size_t i = 0; i < json_array_size(joins); i++) {
        const char *network = text_member(json_array_get(joins, i), "network", "");
        if (settings_find_join(settings, network) != json_array_get(joins, i))
            return error_set(error, ERR_INVALID_FIELD, "join names the network %s twice", network);
    }
    return true;
}

bool network_configure(json_t *settings, struct machine_backends *backends, struct error *error)
{
    backends->network = strcmp(text_member(settings, "network", ""), "nat") == 0;
    backends->card = !backends->network && settings_have_join(settings);
    if (!ports_configure(settings, backends, error) ||
        !rules_configure(json_object_get(settings, "allow_net"), backends, error))
        return false;
    if (!backends->network &&
        (backends->forward_count || backends->host_port_count || *backends->rules))
        return error_set(error, ERR_INVALID_FIELD,
                         "publish, allow_host and allow_net need the network nat");
    return joins_check(settings, error);
}

void network_configure_addresses(json_t *settings, json_t *record,
                                 struct machine_backends *backends)
{
    json_t *joins = json_object_get(settings, "join");
    backends->membership_count = (unsigned)json_array_size(joins);
    for (unsigned i = 0; i < backends->membership_count; i++) {
        struct machine_membership *membership = &backends->memberships[i];
        const char *network = text_member(json_array_get(joins, i), "network", "");
        snprintf(membership->network, sizeof membership->network, "%s", network);
        snprintf(membership->address, sizeof membership->address, "%s",
                 record_address(record, network) ?: "");
    }
}

json_t *network_describe_ports(json_t *settings, json_t *bound)
{
    json_t *wanted = json_object_get(settings, "publish");
    if (!bound || json_array_size(bound) != json_array_size(wanted))
        return NULL;
    json_t *ports = json_deep_copy(wanted);
    for (size_t i = 0; i < json_array_size(ports); i++)
        json_object_set(json_array_get(ports, i), "host_port", json_array_get(bound, i));
    return ports;
}

json_t *network_describe_addresses(json_t *settings, json_t *record)
{
    json_t *addresses = settings_have_join(settings) ? json_array() : NULL;
    const char *network;
    for (size_t i = 0; (network = settings_network_at(settings, i)); i++) {
        struct member_address address;
        if (!member_parse(&address, record_address(record, network) ?: ""))
            continue;
        struct address ipv6 = member_ipv6(&address);
        json_array_append_new(addresses, json_pack("{ss ss ss}", "network", network, "ipv4",
                                                   member_print(&address).text, "ipv6",
                                                   address_print(&ipv6).text));
    }
    return addresses;
}
