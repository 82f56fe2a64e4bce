/* Named networks. */
#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

bool run_network_create(struct invocation *invocation, struct error *error)
{
    json_object_set_new(invocation->options, "name", text_from(invocation->operands[0]));
    struct call call = {"POST", path_of("/v1/networks"), .body = invocation->options};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

static void members_cell_add(json_t *network)
{
    json_t *members = json_object_get(network, "members");
    for (size_t i = 0; i < json_array_size(members); i++)
        json_array_append(member_array(network, "vms"),
                          json_object_get(json_array_get(members, i), "vm"));
}

bool run_network_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL}, {"SUBNET", "subnet", NULL}, {"VMS", "vms", NULL}, {0}};
    return invocation_list(invocation, "networks", columns, members_cell_add, error);
}

bool run_network_show(struct invocation *invocation, struct error *error)
{
    struct call call = {"GET", .path = client_path("networks", invocation->operands[0], NULL)};
    return invocation_show(invocation, client_call(invocation->client, &call, error));
}

bool run_network_remove(struct invocation *invocation, struct error *error)
{
    struct call call = {"DELETE", .path = client_path("networks", invocation->operands[0], NULL)};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}
